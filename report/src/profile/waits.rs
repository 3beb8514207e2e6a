//! Classifies each stack for blocked time: which frame a wait in it is charged to, the wait's reason, and whether the
//! thread is idle. "Plumbing" means low-level wrappers such as `syscall`: see `wait_functions`.

use foldhash::HashMap;
use precord_format::{EventKind, Field, Sample, SampleFlags, StackId, WaitReason};

use super::wait_functions::{self, Meaning};
use super::{Address, AddressId, FunctionId, Node, Profile, Role};

#[derive(Default)]
pub(super) struct Waits {
    /// Indexed by `StackId`. Empty if the profile has no blocked time.
    by_stack: Vec<Wait>,
    /// Caches the stacks that `shortened` has added. The key is the original node, and the start and length of the
    /// range of locations that is kept.
    shortened: HashMap<(Node, u32, u32), StackId>,
}

#[derive(Clone, Copy, Default)]
struct Wait {
    /// The stack up to the innermost function that is not plumbing. `None` if it has no such function.
    site: Option<StackId>,
    /// From the outermost kernel function that implies a reason.
    kernel_reason: Option<WaitReason>,
    /// From the innermost user-space function that is not plumbing, or from the plumbing that it calls.
    library_reason: Option<WaitReason>,
    /// Some function in the stack is one in which threads wait for work.
    has_idle_function: bool,
    /// The stack up to the innermost function that is named after a lock.
    lock_site: Option<StackId>,
    /// The innermost frames are an interpreter's, or the C library's below those.
    is_below_interpreter: bool,
}

impl Wait {
    fn is_for_gil(&self) -> bool {
        self.library_reason == Some(WaitReason::Gil)
    }

    fn reason(&self) -> WaitReason {
        self.kernel_reason.or(self.library_reason).unwrap_or(WaitReason::Other)
    }

    /// Whether the wait uses a mechanism that idle threads use, such as a condition variable or `epoll`.
    fn looks_idle(&self) -> bool {
        !self.is_for_gil()
            && (self.has_idle_function || matches!(self.reason(), WaitReason::Poll | WaitReason::Child))
    }
}

impl Profile {
    fn wait_in(&self, stack: StackId) -> Wait {
        self.waits.by_stack.get(stack.0 as usize).copied().unwrap_or_default()
    }

    /// The part of a stack that a wait is charged to. It ends at the first function that shows what the thread waits
    /// for, such as `Mutex::lock_contended`, and not in `syscall` or the kernel's scheduler.
    pub fn wait_site(&self, stack: StackId) -> StackId {
        let wait = self.wait_in(stack);
        // Some locks are built on a condition variable or `epoll`, and so look idle. Their waits are charged to the
        // locking function, so that they do not share a row with the waits of idle threads.
        wait.lock_site.filter(|_| wait.looks_idle()).or(wait.site).unwrap_or(stack)
    }

    /// `None` if the sample is not of blocked time.
    pub fn wait_reason(&self, sample: &Sample) -> Option<WaitReason> {
        if sample.flags.contains(SampleFlags::PREEMPTED) {
            return Some(WaitReason::Preempted);
        }
        let recorded = sample.fields.get(Field::Reason).map(WaitReason::from_code);
        let wait = self.wait_in(sample.stack);
        // To the kernel, the GIL is a lock like any other.
        let reason = if wait.is_for_gil() { WaitReason::Gil } else { recorded.unwrap_or(wait.reason()) };
        sample.flags.contains(SampleFlags::WAITING).then_some(reason)
    }

    /// Whether a thread that waits in this stack has nothing to do, as in a pool or an event loop.
    pub fn is_idle_wait(&self, stack: StackId) -> bool {
        let wait = self.wait_in(stack);
        wait.looks_idle() && wait.lock_site.is_none()
    }

    pub(super) fn classify_waits(&mut self) {
        if !self.events.iter().any(|event| event.kind == EventKind::BlockedTime) {
            return;
        }
        let meanings: Vec<_> =
            (0..self.functions.len() as u32).map(|id| self.meaning_of(FunctionId(id))).collect();
        let is_c_library: Vec<_> =
            self.binaries.iter().map(|binary| wait_functions::is_c_library(&self[binary.name])).collect();
        self.waits.by_stack = vec![Wait::default(); StackId::FIRST_NODE.0 as usize];
        // The loop also reaches the nodes that `shortened` adds on the way.
        while let Some(&node) = self.nodes.get(self.waits.by_stack.len()) {
            let stack = StackId(self.waits.by_stack.len() as u32);
            let module = self.module_at(node.address);
            let is_kernel = module.kind.is_kernel();
            let is_c_library = is_c_library[self[node.address].binary.0 as usize];
            let mut wait = self.waits.by_stack[node.parent.0 as usize];
            // How many of the address's locations remain when the plumbing at the inner end is dropped.
            let mut meaningful_locations = 0;
            let mut takes_lock = false;
            for (count, at) in (1..).zip(self[node.address].locations()) {
                let mut meaning = meanings[self[at].function.0 as usize];
                if wait.is_below_interpreter && is_c_library {
                    meaning = meaning.called_by_interpreter();
                } else if !is_kernel && !module.kind.is_mark() {
                    wait.is_below_interpreter =
                        matches!(self.role_of(self[at].function), Role::Machinery | Role::BuiltIn);
                }
                if is_kernel {
                    wait.kernel_reason = wait.kernel_reason.or(meaning.reason);
                } else if meaning.is_plumbing {
                    wait.library_reason =
                        meaning.reason.filter(|_| !wait.is_for_gil()).or(wait.library_reason);
                } else {
                    wait.library_reason = meaning.reason;
                    meaningful_locations = count;
                }
                wait.has_idle_function |= meaning.is_idle;
                takes_lock |= meaning.takes_lock;
            }
            if meaningful_locations as usize == self[node.address].locations().len() {
                wait.site = Some(stack);
            } else if meaningful_locations > 0 {
                wait.site = Some(self.shortened(node, meaningful_locations));
            }
            if takes_lock {
                wait.lock_site = wait.site;
            }
            self.waits.by_stack.push(wait);
        }
    }

    fn meaning_of(&self, id: FunctionId) -> Meaning {
        let function = &self[id];
        let name = &self[function.name];
        if self[function.binary].module.kind.is_kernel() {
            return wait_functions::in_kernel(name);
        }
        // A stripped C library names only the functions that it exports, so its unnamed functions are internal.
        let is_inside_libc = !function.is_named && name.starts_with("libc.so");
        let plumbing = Meaning { is_plumbing: true, ..Meaning::default() };
        match self.role_of(id) {
            Role::Interpreted => wait_functions::in_python(&self[function.binary].module.path, name),
            Role::Machinery | Role::BuiltIn => plumbing,
            Role::Other if is_inside_libc || self[function.binary].module.kind.is_mark() => plumbing,
            Role::Other => wait_functions::in_program(name),
        }
    }

    /// The stack `node`, with only the outermost `count` of the functions at its address.
    pub(super) fn shortened(&mut self, node: Node, count: u32) -> StackId {
        let start = self[node.address].locations.start;
        *self.waits.shortened.entry((node, start, count)).or_insert_with(|| {
            let address =
                Address { locations: start..start + count, ..self.addresses[node.address.0 as usize] };
            self.addresses.push(address);
            self.nodes.push(Node { address: AddressId(self.addresses.len() as u32 - 1), ..node });
            StackId(self.nodes.len() as u32 - 1)
        })
    }
}
