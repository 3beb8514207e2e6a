# `leak_session` keeps 50 MB. `churn` allocates ten times as much, and frees it at once.
sessions = []


def leak_session() -> None:
    sessions.append(bytes(5000))


def churn() -> None:
    for _ in range(10):
        bytes(5000)


for _ in range(10_000):
    leak_session()
    churn()
