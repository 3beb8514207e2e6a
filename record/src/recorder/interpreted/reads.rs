//! Decides when a thread's interpreted frames are read.
//!
//! Each sample entitles its thread to one read, at a later moment when the thread is running again. The moments are
//! random, so the reads are a fair sample of the thread's work, even if it works in short bursts.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use precord_format::{Remark, Timestamp};

use super::ReadFailure;
use super::history::History;
use crate::kernel::Thread;
use crate::recorder::budget::Budget;
use crate::recorder::far_callers::StackUse;
use crate::recorder::tasks::{Tasks, ThreadContext};

/// A thread that has not been found running for this long after a sample is left alone.
const PATIENCE_NS: u64 = 250_000_000;
const TRIES_PER_READ: u32 = 3;

/// One thread's. Its callers while it waits say nothing about its callers while it works.
#[derive(Default)]
pub struct Histories {
    of_samples: Rc<RefCell<History>>,
    of_waits: Rc<RefCell<History>>,
    /// The time of the last sample, while the thread is in `Reads::due`.
    due_since: Option<Timestamp>,
}

impl Histories {
    pub fn of(&mut self, usage: StackUse) -> &mut Rc<RefCell<History>> {
        match usage {
            StackUse::Sample => &mut self.of_samples,
            StackUse::Wait => &mut self.of_waits,
        }
    }
}

#[derive(Default)]
pub struct Reads {
    /// The threads that are entitled to a read, in turn.
    due: VecDeque<Thread>,
    budget: Budget,
    /// When the last read ended, of any thread.
    pub last_ended: Timestamp,
    language: &'static str,
    whole: u64,
    torn: u64,
    wants_frequent_calls: bool,
}

impl Reads {
    /// Call this when a stack that was taken at `time` needs the thread's history.
    pub fn note_stack(&mut self, time: Timestamp, usage: StackUse, context: &mut ThreadContext) {
        let histories = context.state.histories.get_or_insert_default();
        if usage == StackUse::Sample && histories.due_since.replace(time).is_none() {
            self.due.push_back(context.thread);
        }
        // A wait may still be going on, and a thread may be about to end.
        let last_read = histories.of(usage).borrow().last_read();
        if last_read.is_none_or(|last| usage == StackUse::Wait && last < time) {
            self.read(usage, context);
        }
    }

    /// Call this at random moments.
    pub fn read_due_threads(&mut self, now: Timestamp, tasks: &mut Tasks) {
        for _ in 0..self.due.len() {
            if !self.budget.allows(now) {
                return;
            }
            let Some(thread) = self.due.pop_front().filter(|thread| tasks.knows(*thread)) else { continue };
            let mut context = tasks.get(thread, now);
            let Some(since) =
                context.state.histories.as_mut().and_then(|histories| histories.due_since.take())
            else {
                continue;
            };
            let began = context.locator.current_time().unwrap_or(now);
            let is_runnable = context.locator.is_runnable(thread);
            self.budget.spend(began, context.locator.current_time().unwrap_or(now));
            if is_runnable {
                self.read(StackUse::Sample, &mut context);
            } else if let Some(histories) =
                context.state.histories.as_mut().filter(|_| now.0 < since.0 + PATIENCE_NS)
            {
                histories.due_since = Some(since);
                self.due.push_back(thread);
            }
        }
    }

    /// Even without reads, a sample's function must be looked up before the program frees it.
    pub fn wish_for_prompt_samples(&mut self) {
        self.wants_frequent_calls = true;
    }

    /// Whether `read_due_threads` should be called more often than usual.
    pub fn take_wish_for_frequent_reads(&mut self) -> bool {
        std::mem::take(&mut self.wants_frequent_calls) || !self.due.is_empty()
    }

    fn read(&mut self, usage: StackUse, context: &mut ThreadContext) -> Option<()> {
        let runtime = context.process.runtime.as_ref()?;
        let began = context.locator.current_time().filter(|now| self.budget.allows(*now))?;
        self.language = runtime.language;
        for _ in 0..TRIES_PER_READ {
            match runtime.interpreter()?.read_stack(context.memory(), began) {
                Ok(runs) => {
                    let history = context.state.histories.get_or_insert_default().of(usage);
                    // Samples that are still to be joined keep the old history.
                    if history.borrow().is_full() {
                        *history = Rc::default();
                    }
                    history.borrow_mut().add_read(began, &runs);
                    if !runs.is_empty() {
                        runtime.note_success();
                    }
                    self.whole += 1;
                    self.wants_frequent_calls = true;
                    break;
                }
                Err(ReadFailure::Torn) => self.torn += 1,
                Err(ReadFailure::NoStack) => break,
            }
        }
        self.last_ended = context.locator.current_time()?;
        self.budget.spend(began, self.last_ended);
        Some(())
    }

    /// `None` if nothing has been read.
    pub fn summary(&self) -> Option<Remark> {
        let all = Some(self.whole + self.torn).filter(|all| *all > 0)?;
        let text = format!(
            "{} stacks were read {all} times; {} reads ({:.1}%) were torn by the running program, and dropped",
            self.language,
            self.torn,
            100.0 * self.torn as f64 / all as f64
        );
        Some(Remark { is_doubt: false, text })
    }
}
