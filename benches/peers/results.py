"""Prints medians, spreads and ratios. Results are lists of numbers by name, and the first name is ours."""
import math
import statistics

Results = dict[str, list[float]]


def show(title: str, unit: str, results: Results, has_ratios: bool = True) -> None:
    print(f"\n{title}")
    ours = statistics.median(next(iter(results.values())))
    for index, (name, values) in enumerate(results.items()):
        median = statistics.median(values)
        spread = f"({min(values):.4g} to {max(values):.4g})" if len(values) > 1 else ""
        ratio = f"{median / ours:.3g} times the first" if has_ratios and index > 0 else ""
        print(f"  {name:28} {median:9.4g} {unit:8} {spread:22} {ratio}".rstrip(), flush=True)


def median_with_interval(values: list[float], unit: str) -> str:
    """The median's 95% interval, by order statistics: it reaches 1.96 * sqrt(n) / 2 ranks to either side."""
    values = sorted(values)
    outside = max(int(len(values) / 2 - 0.98 * math.sqrt(len(values))) - 1, 0)
    return f"{statistics.median(values):6.1f} {unit} ({values[outside]:.1f} to {values[-1 - outside]:.1f})"


def show_paired(title: str, unit: str, results: Results) -> None:
    """Also shows how much higher ours is than each other, from the differences within each round."""
    print(f"\n{title}")
    ours = next(iter(results.values()))
    for name, values in results.items():
        excess = ""
        if values is not ours:
            differences = [our_value - value for our_value, value in zip(ours, values)]
            excess = f"the first's excess: {median_with_interval(differences, unit)}"
        print(f"  {name:28} {median_with_interval(values, unit):30} {excess}".rstrip(), flush=True)
