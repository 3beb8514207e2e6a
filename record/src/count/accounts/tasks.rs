//! Adds up the accounts of a target's processes or threads.
//!
//! When a parent waits for a child, the kernel adds the child's account to the parent's. So a child that came and went
//! between two readings is counted through its parent. If an earlier reading saw the child, a part of its account
//! has been counted already. That part is subtracted from the parent's growth, so that it is not counted twice.

use foldhash::{HashMap, HashSet};
use precord_format::Pid;

use crate::kernel::Thread;
use crate::sys::child::Ended;
use crate::target::Account;
use crate::target::procfs::{self, TaskState};

struct Task {
    thread: Thread,
    /// As it was at the last reading.
    last: TaskState,
    /// False for the descendants that `--no-descendants` leaves out, and for pstat itself. They are still tracked, so
    /// that their accounts can be subtracted when their parents wait for them.
    is_counted: bool,
}

pub struct TaskAccounts {
    /// Parents come before their children.
    tasks: Vec<Task>,
    /// All of the machine's processes at the last reading. Only processes that are new since then need their parent
    /// looked up.
    seen_pids: HashSet<Pid>,
    /// Whether each task is a single thread, and not a whole process with its children.
    is_by_thread: bool,
    /// The launched command, until its end has been accounted for.
    command: Option<Pid>,
    /// What the tasks have used since we began.
    total: Account,
    /// Whether a task has exited without its account being added to that of a tracked parent.
    pub has_missed_exits: bool,
}

impl TaskAccounts {
    fn new(threads: impl Iterator<Item = Thread>, is_by_thread: bool) -> Self {
        let mut accounts = Self {
            tasks: Vec::new(),
            seen_pids: HashSet::default(),
            is_by_thread,
            command: None,
            total: Account::ZERO,
            has_missed_exits: false,
        };
        for thread in threads {
            if let Some(last) = accounts.state_of(thread) {
                accounts.tasks.push(Task { thread, last, is_counted: true });
            }
        }
        accounts
    }

    pub fn of_command(pid: Pid) -> Self {
        Self { command: Some(pid), ..Self::of_processes(&[pid], true) }
    }

    pub fn of_processes(pids: &[Pid], with_descendants: bool) -> Self {
        let mut accounts = Self::new(pids.iter().copied().map(Thread::main_of), false);
        let named_count = accounts.tasks.len();
        accounts.add_new_descendants();
        for task in &mut accounts.tasks[named_count..] {
            task.is_counted &= with_descendants;
        }
        // The first reading adds what the descendants used before counting began, so the total is reset after it.
        accounts.read(None);
        Self { total: Account::ZERO, has_missed_exits: false, ..accounts }
    }

    pub fn of_threads(threads: &[Thread]) -> Self {
        Self::new(threads.iter().copied(), true)
    }

    fn state_of(&self, thread: Thread) -> Option<TaskState> {
        if self.is_by_thread { TaskState::of_thread(thread.tid) } else { TaskState::of_process(thread.pid) }
    }

    /// What the tasks have used since we began, and the memory that they hold now.
    pub fn read(&mut self, ended: Option<Ended>) -> Account {
        if !self.is_by_thread {
            self.add_new_descendants();
        }
        let mut states = self.read_living();
        let reaped = self.command.take_if(|_| ended.is_some());
        if let Some(ended) = ended
            && let Some(command) = self.tasks.iter().find(|task| Some(task.thread.pid) == reaped)
        {
            // We have waited for the command, so its final account comes from `wait4` and is not in /proc.
            // `u64::MAX` makes `add_to_total` assume that the command has waited for its own children.
            let last = TaskState { account: ended.into(), childrens_faults: u64::MAX, ..command.last };
            states.insert(command.thread, last);
        }
        self.add_to_total(&states);
        self.tasks.retain(|task| Some(task.thread.pid) != reaped);
        // The threads of a process share its memory.
        let counted = self.tasks.iter().filter(|task| task.is_counted);
        let memory: HashMap<_, _> =
            counted.map(|task| (task.thread.pid, task.last.account.resident_bytes)).collect();
        Account { resident_bytes: Some(memory.values().flatten().sum()), ..self.total }
    }

    fn add_new_descendants(&mut self) {
        let now: HashSet<_> = procfs::processes().into_iter().collect();
        let mut known = std::mem::replace(&mut self.seen_pids, now);
        known.extend(self.tasks.iter().map(|task| task.thread.pid));
        let mut children = HashMap::<Pid, Vec<Pid>>::default();
        for &pid in self.seen_pids.difference(&known) {
            if let Some(parent) = procfs::parent_of(pid) {
                children.entry(parent).or_default().push(pid);
            }
        }
        let mut index = 0;
        while let Some(parent) = self.tasks.get(index) {
            let is_parent_counted = parent.is_counted;
            for pid in children.remove(&parent.thread.pid).unwrap_or_default() {
                let Some(state) = TaskState::of_process(pid) else { continue };
                let last = TaskState { account: Account::ZERO, childrens_faults: 0, ..state };
                // In `pstat -p $$`, we are one of the shell's children.
                let is_counted = is_parent_counted && pid.0 != std::process::id();
                self.tasks.push(Task { thread: Thread::main_of(pid), last, is_counted });
            }
            index += 1;
        }
    }

    /// The states of the tasks that still exist. If a task has disappeared, its parent may have been read before or
    /// after the kernel added the task's account to the parent's. So all the states are then read again.
    fn read_living(&self) -> HashMap<Thread, TaskState> {
        let mut living: Vec<_> = self.tasks.iter().collect();
        loop {
            let mut states = HashMap::default();
            for task in &living {
                let is_same_task = |state: &TaskState| state.start_ticks == task.last.start_ticks;
                if let Some(state) = self.state_of(task.thread).filter(is_same_task) {
                    states.insert(task.thread, state);
                }
            }
            if states.len() == living.len() {
                return states;
            }
            living.retain(|task| states.contains_key(&task.thread));
        }
    }

    /// Adds what each living task has used since the last reading, and drops the tasks that are gone.
    fn add_to_total(&mut self, states: &HashMap<Thread, TaskState>) {
        // For each parent: the sum of the last accounts of its descendants that have gone since the last reading.
        let mut already_counted = HashMap::<Pid, Account>::default();
        for mut task in std::mem::take(&mut self.tasks).into_iter().rev() {
            let of_children = already_counted.remove(&task.thread.pid);
            let Some(&state) = states.get(&task.thread) else {
                let sum = already_counted.entry(task.last.parent).or_insert(Account::ZERO);
                *sum = *sum + task.last.account + of_children.unwrap_or(Account::ZERO);
                continue;
            };
            // The I/O of a zombie or a setuid program cannot be read, so the last known figures are kept.
            let account = state.account.or(task.last.account);
            let mut used = account.since(task.last.account);
            // Every process has page faults, so `childrens_faults` grows whenever this task waits for a child.
            let has_waited = state.childrens_faults > task.last.childrens_faults;
            if has_waited {
                used = used.since(of_children.unwrap_or(Account::ZERO));
            }
            if task.is_counted {
                self.total = self.total + used;
                self.has_missed_exits |= state.discards_children || of_children.is_some() && !has_waited;
            }
            task.last = TaskState { account, ..state };
            self.tasks.push(task);
        }
        self.tasks.reverse();
        self.has_missed_exits |= !already_counted.is_empty();
    }
}
