//! Reads where one thread is blocked: its system call, its stack pointer and address, and its stack.

use std::fs::File;
use std::io::{self, Read};

use super::reason::{SystemCall, reason_of};
use crate::kernel::{BlockedThread, Body, Record, StackBytes, Thread, UserState};
use crate::live::machine::ARCH;
use crate::sys::{memory, system};
use crate::target::procfs;
use crate::unwind::{Architecture, UserPosition};

/// As much as the kernel copies with a sample.
const STACK_BYTES: usize = 64 << 10;
/// The usual limit on a stack.
const MOST_STACK_BYTES: usize = 8 << 20;

/// `None` if the thread is running or has exited. The copy reaches up to `stack_top`, if that is given. `buffer` only
/// saves allocations.
pub fn read_blocked_thread(thread: Thread, stack_top: Option<u64>, buffer: &mut Vec<u8>) -> Option<Record> {
    let body = match read(thread, stack_top, buffer) {
        Ok(blocked) => Body::Blocked(Box::new(blocked?)),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Body::Unreadable(why_forbidden(thread)?)
        }
        Err(_) => return None,
    };
    Some(Record::synthetic(system::now(), thread, body))
}

fn read(thread: Thread, stack_top: Option<u64>, buffer: &mut Vec<u8>) -> io::Result<Option<BlockedThread>> {
    let mut file = File::open(format!("/proc/{}/task/{}/syscall", thread.pid.0, thread.tid.0))?;
    let read_from = system::now();
    // One call only: each further one would make the kernel look at the thread again.
    let mut line = [0; 256];
    let length = file.read(&mut line)?;
    let Some((call, position)) = parse(&String::from_utf8_lossy(&line[..length])) else { return Ok(None) };
    let Some(architecture) = Architecture::of(ARCH) else { return Ok(None) };

    let whole = stack_top.map(|top| top.saturating_sub(position.stack_pointer) as usize);
    buffer.resize(
        whole.filter(|bytes| (STACK_BYTES..=MOST_STACK_BYTES).contains(bytes)).unwrap_or(STACK_BYTES),
        0,
    );
    let copied = memory::read(thread.tid, position.stack_pointer, buffer)?;
    // A 32-bit program numbers its system calls differently.
    let is_32_bit = (position.stack_pointer | position.program_counter) >> 32 == 0;
    let reason = if is_32_bit { None } else { reason_of(thread.tid, call) };
    let user = UserState {
        is_32_bit,
        stack: StackBytes::Owned(buffer[..copied].to_vec()),
        stack_copy_reached_limit: copied == buffer.len(),
        ..architecture.registers_in_system_call(position, call.map(|call| call.arguments[0]))
    };
    Ok(Some(BlockedThread { read_from, reason, address: position.program_counter, user }))
}

/// The line is `running`, or `NUMBER ARGUMENTS SP PC`, or `-1 SP PC` for a thread that is in no system call.
fn parse(line: &str) -> Option<(Option<SystemCall>, UserPosition)> {
    let mut words = line.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let values: Vec<_> =
        words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect::<Option<_>>()?;
    let (arguments, &[stack_pointer, program_counter]) = values.split_last_chunk()?;
    let call = arguments.try_into().ok().map(|arguments| SystemCall { number, arguments });
    // A thread that is exiting has no stack any more.
    (stack_pointer != 0).then_some((call, UserPosition { program_counter, stack_pointer }))
}

/// Which of ptrace's rules forbids the reading, and what to do about it. `None` if the thread is only exiting.
pub fn why_forbidden(thread: Thread) -> Option<&'static str> {
    procfs::executable_maps(thread.tid).or(procfs::is_alive(thread.tid).then(Vec::new))?;
    Some(match procfs::kernel_setting("yama/ptrace_scope") {
        _ if !procfs::may_inspect(thread.tid) => {
            "it has changed its user, or made itself non-dumpable; record with sudo"
        }
        Some(1) => {
            "kernel.yama.ptrace_scope is 1, so only its ancestors may; start it under precord, record with sudo, \
             or type: sudo sysctl kernel.yama.ptrace_scope=0"
        }
        Some(2) => "kernel.yama.ptrace_scope is 2, so only root may; record with sudo",
        Some(3..) => {
            "kernel.yama.ptrace_scope is 3, so nobody may; record with sudo, which needs no such reading"
        }
        _ => "a security module or seccomp filter forbids ptrace; in a container, add --cap-add SYS_PTRACE",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_the_line_is_understood() {
        let position = UserPosition { stack_pointer: 0x7ffc0, program_counter: 0x401000 };
        let call = SystemCall { number: 202, arguments: [1, 2, 3, 4, 5, 0xff] };
        assert_eq!(parse("202 0x1 0x2 0x3 0x4 0x5 0xff 0x7ffc0 0x401000\n"), Some((Some(call), position)));
        assert_eq!(parse("-1 0x7ffc0 0x401000\n"), Some((None, position)));
        assert_eq!(parse("-1 0x0 0x0\n"), None);
        assert_eq!(parse("running\n"), None);
    }
}
