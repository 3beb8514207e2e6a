//! Builds the table of processes from the recorded threads and `ProcessFacts`.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use precord_format::{Exit, Pid, ProcessFacts, TaskId};

use super::{Profile, Thread};
use crate::text::command_line::{self, Arguments};

/// Times are nanoseconds since the start of the process's recording. Unless a field says otherwise, `None` means
/// unknown.
#[derive(Clone)]
pub struct Process {
    /// Its main thread or, if that was not recorded, the first of the others.
    pub thread: TaskId,
    /// An index into `ProcessTable::all`, where a parent comes before its children. `None` if the parent was not
    /// recorded.
    pub parent: Option<usize>,
    pub parent_pid: Option<Pid>,
    pub start: u64,
    /// `None` if it outlived the recording.
    pub end: Option<u64>,
    /// How long it had lived when the recording began, if it started before the recording.
    pub age: Option<u64>,
    /// The arguments of the last program that it ran.
    pub command: Option<Arguments>,
    /// The arguments of the program that it ran first, if it has called exec since.
    pub earlier_command: Option<Arguments>,
    /// Whether it started a child before its last exec, as a shell does that runs its last command in its own place.
    pub has_earlier_children: bool,
    /// The text with which the process has overwritten its arguments, as servers do to show their role.
    pub title: Option<Arguments>,
    pub exit: Option<Exit>,
}

#[derive(Default)]
pub struct ProcessTable {
    /// Sorted by recording, then by start time.
    pub all: Vec<Process>,
    /// For each `TaskId`, the index in `all` of the thread's process.
    of_thread: Vec<usize>,
}

/// Maps a recording's index and a pid to the processes that have had that pid. They are indexes into
/// `ProcessTable::all`, sorted by start time.
#[derive(Default)]
struct PidIndex(HashMap<(usize, Pid), Vec<usize>>);

impl PidIndex {
    /// The last process with this pid that had started by `time`. If none had, the first one with this pid.
    fn find(&self, processes: &[Process], recording: usize, pid: Pid, time: u64) -> Option<usize> {
        let holders = self.0.get(&(recording, pid))?;
        let later = holders.partition_point(|index| processes[*index].start <= time);
        holders.get(later.saturating_sub(1)).copied()
    }
}

impl ProcessTable {
    pub(super) fn of(profile: &Profile) -> Self {
        let mut table = Self { all: Vec::new(), of_thread: vec![0; profile.threads.len()] };
        let index = table.add_threads(profile);
        for (number, recording) in profile.recordings.iter().enumerate() {
            let mut rows: Vec<_> = recording.process_facts.iter().collect();
            rows.sort_by_key(|facts| facts.time);
            for facts in rows {
                let time = recording.since_start(facts.time);
                if let Some(found) = index.find(&table.all, number, facts.pid, time) {
                    table.all[found].apply_facts(facts, time, profile);
                }
            }
        }
        table.link_parents(profile, &index);
        table
    }

    pub fn index_of(&self, thread: TaskId) -> usize {
        self.of_thread[thread.0 as usize]
    }

    /// Groups the threads into processes by pid. A pid that is reused starts a new process.
    fn add_threads(&mut self, profile: &Profile) -> PidIndex {
        let ages: HashMap<_, _> = (profile.recordings.iter().enumerate())
            .flat_map(|(number, recording)| recording.process_facts.iter().map(move |facts| (number, facts)))
            .filter_map(|(number, facts)| Some(((number, facts.pid), facts.age_ns?)))
            .collect();
        let mut tasks: Vec<_> = (0..profile.threads.len() as u32).map(TaskId).collect();
        tasks.sort_by_cached_key(|task| {
            let thread = &profile[*task];
            let age = ages.get(&(thread.recording, thread.pid));
            (thread.recording, thread.start, Reverse(age), thread.pid, !is_main(thread))
        });
        let mut index = PidIndex::default();
        for task in tasks {
            let thread = &profile[task];
            let holders = index.0.entry((thread.recording, thread.pid)).or_default();
            match holders.last().filter(|last| self.all[**last].owns_later_thread(thread, profile)) {
                Some(&last) => self.all[last].add_thread(task, thread),
                None => {
                    holders.push(self.all.len());
                    self.all.push(Process::of_first_thread(task, thread));
                }
            }
            self.of_thread[task.0 as usize] = holders[holders.len() - 1];
        }
        index
    }

    /// Sets each process's `parent`, and fills in what is known only from the parent or from the recorder's launch of
    /// it.
    fn link_parents(&mut self, profile: &Profile, index: &PidIndex) {
        let mut previous_recording = None;
        for own_index in 0..self.all.len() {
            let Process { thread, start, parent_pid, .. } = self.all[own_index];
            let found =
                parent_pid.and_then(|pid| index.find(&self.all, profile[thread].recording, pid, start));
            let (earlier, rest) = self.all.split_at_mut(own_index);
            let process = &mut rest[0];
            process.parent = found.filter(|parent| *parent < own_index);
            if let Some(parent) = process.parent {
                let parent = &mut earlier[parent];
                process.inherit_from(parent, profile);
                parent.has_earlier_children |=
                    profile[parent.thread].last_exec.is_some_and(|exec| start < exec);
            }
            let recording = profile[thread].recording;
            if process.belongs_to_target(profile) && previous_recording != Some(recording) {
                previous_recording = Some(recording);
                process.apply_launch_facts(profile);
            }
            if process.title == process.command {
                process.title = None;
            }
        }
    }
}

fn is_main(thread: &Thread) -> bool {
    thread.tid.0 == thread.pid.0
}

fn arguments(words: &[Vec<u8>]) -> Arguments {
    words.iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}

impl Process {
    fn of_first_thread(task: TaskId, thread: &Thread) -> Self {
        Self {
            thread: task,
            parent: None,
            parent_pid: None,
            start: thread.start,
            end: thread.exit,
            age: None,
            command: None,
            earlier_command: None,
            has_earlier_children: false,
            title: None,
            exit: None,
        }
    }

    /// Whether a later thread with the same pid belongs to this process, and not to a new process that reuses the pid.
    fn owns_later_thread(&self, thread: &Thread, profile: &Profile) -> bool {
        let is_over = self.end.is_some_and(|end| end < thread.start);
        // A thread that calls exec becomes the main thread, at the moment when all others end.
        let has_taken_over = self.end == Some(thread.start);
        !is_main(thread) || has_taken_over || !is_over && !is_main(&profile[self.thread])
    }

    fn add_thread(&mut self, task: TaskId, thread: &Thread) {
        self.end = self.end.zip(thread.exit).map(|(end, exit)| end.max(exit));
        if is_main(thread) {
            self.thread = task;
        }
    }

    fn apply_facts(&mut self, facts: &ProcessFacts, time: u64, profile: &Profile) {
        self.parent_pid = self.parent_pid.or(facts.parent);
        self.age = self.age.or(facts.age_ns);
        self.exit = self.exit.or(facts.exit);
        let is_of_earlier_program = profile[self.thread].last_exec.is_some_and(|exec| time < exec);
        if is_of_earlier_program {
            self.earlier_command = self.earlier_command.take().or(facts.command.as_deref().map(arguments));
            return;
        }
        if let Some(command) = &facts.command {
            self.command = Some(arguments(command));
            self.title = None;
        }
        if let Some(title) = &facts.title {
            self.title = Some(arguments(title));
        }
    }

    /// A child has its parent's arguments until it calls exec.
    fn inherit_from(&mut self, parent: &Self, profile: &Profile) {
        let is_parents_program = profile[self.thread].last_exec.is_none()
            && profile[parent.thread].last_exec.is_none_or(|exec| exec <= self.start);
        if self.command.is_none() && self.age.is_none() && is_parents_program {
            self.command.clone_from(&parent.command);
        }
    }

    /// For a recording's first process. If the recorder launched it, the recorder knows its command and exit status,
    /// however briefly the process lived.
    fn apply_launch_facts(&mut self, profile: &Profile) {
        let thread = &profile[self.thread];
        let Some(recording) = profile.recordings.get(thread.recording) else { return };
        let Some(run) = recording.run.as_ref() else { return };
        let is_launched = run.target.is_empty() && run.recorder.starts_with("precord");
        // In a trimmed or simulated recording, the command need not come first.
        if !is_launched || recording.is_trimmed || recording.is_simulated() {
            return;
        }
        self.exit = recording.totals.as_ref().and_then(|totals| totals.exit).or(self.exit);
        if thread.last_exec == Some(thread.start) {
            self.command.get_or_insert_with(|| arguments(&run.command));
        }
    }

    /// False for the placeholder of damaged threads, and for a process that only woke one of the target's threads.
    pub fn belongs_to_target(&self, profile: &Profile) -> bool {
        self.thread != TaskId(0) && !profile[self.thread].is_outsider
    }

    /// The kernel's name for it, which has at most 15 bytes.
    pub fn name<'a>(&self, profile: &'a Profile) -> &'a Arc<str> {
        &profile[profile[self.thread].last_name()]
    }

    /// Its title or command, short enough for a table. `None` if neither is known.
    pub fn short_command(&self) -> Option<String> {
        let title = self.title.as_deref().map(command_line::brief_title);
        let last = title.or_else(|| self.command.as_deref().map(command_line::brief))?;
        let earlier = self.earlier_command.as_ref().filter(|_| self.has_earlier_children);
        Some(match earlier.and_then(|arguments| arguments.get(..1)) {
            Some(program) => format!("{} → {last}", command_line::brief(program)),
            None => last,
        })
    }
}

impl Profile {
    /// The table is built on first use.
    pub fn processes(&self) -> &ProcessTable {
        self.processes.get_or_init(|| ProcessTable::of(self))
    }

    pub fn process_of(&self, thread: TaskId) -> &Process {
        let table = self.processes();
        &table.all[table.index_of(thread)]
    }
}
