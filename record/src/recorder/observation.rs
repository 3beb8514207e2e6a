//! What any source of samples hands to the recorder.

use precord_format::{EventId, Fields, StackEnd, Timestamp};

use super::interpreted::Line;
use crate::kernel::{Thread, UserState, WalkedStack};
use crate::unwind::{Architecture, RuntimeFrame, UserPosition};

/// One measurement of a thread at one moment, with the thread's stack.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub thread: Thread,
    pub time: Timestamp,
    pub cpu: Option<u32>,
    /// Each becomes a sample. There are several when a group of counters is read at once.
    pub values: &'a [Value],
    pub fields: Fields,
    pub stack: StackInput<'a>,
}

/// How much of an event an observation stands for, in the event's unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub event: EventId,
    pub amount: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum StackInput<'a> {
    /// Raw state, which the recorder must unwind.
    Interrupt(Interrupt<'a>),
    /// The source knows the frames, innermost first, and why they end.
    Finished { frames: &'a [FinishedFrame<'a>], end: StackEnd },
}

#[derive(Clone, Copy, Debug)]
pub enum FinishedFrame<'a> {
    /// An address in the thread's process.
    Native(RuntimeFrame),
    Interpreted(&'a Line),
}

/// What the kernel saw of a thread when it interrupted it.
#[derive(Clone, Copy, Debug)]
pub struct Interrupt<'a> {
    /// The address of the instruction that the sample is attributed to.
    pub address: u64,
    /// The event has `precise_ip`, so `address` may have been captured earlier than the stacks.
    pub is_precise: bool,
    pub kernel: KernelStack<'a>,
    pub user: UserStack<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KernelStack<'a> {
    /// The thread was in user space.
    NotInKernel,
    /// The event excludes the kernel, but its interrupt came late and landed there.
    Skidded,
    /// Innermost first. Empty if the kernel was not asked for it.
    Chain(&'a [u64]),
}

#[derive(Clone, Copy, Debug)]
pub enum UserStack<'a> {
    /// The registers and a copy of the stack's memory.
    Snapshot(&'a UserState),
    /// The addresses that the kernel found by following frame pointers, innermost first.
    Chain(&'a [u64]),
    /// Our BPF program has unwound it. There is a `copy` only if the program is being checked.
    Walked {
        walked: &'a WalkedStack,
        copy: Option<&'a UserState>,
    },
    Missing,
}

impl<'a> Interrupt<'a> {
    pub fn is_in_kernel(&self) -> bool {
        self.kernel != KernelStack::NotInKernel
    }

    pub fn user_position(&self, architecture: &Architecture) -> Option<UserPosition> {
        let UserStack::Walked { walked, .. } = self.user else {
            return UserPosition::sampled(architecture, self.snapshot()?);
        };
        Some(UserPosition {
            program_counter: walked.frames.first()?.address,
            stack_pointer: walked.stack_pointer,
        })
    }

    pub fn snapshot(&self) -> Option<&'a UserState> {
        match self.user {
            UserStack::Snapshot(snapshot) => Some(snapshot),
            UserStack::Chain(_) | UserStack::Walked { .. } | UserStack::Missing => None,
        }
    }
}
