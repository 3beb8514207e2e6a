//! Follows a target's threads: which thread started which, and which have exited.
//!
//! The caller keeps its own state `T` with each thread, and decides when an exited thread is removed.

use std::collections::BTreeMap;

use foldhash::HashMap;
use precord_format::Tid;

use super::Thread;

/// Numbers the threads in the order in which they were seen. Unlike a tid, a serial is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(pub(crate) u64);

pub struct ThreadNode<T> {
    pub serial: Serial,
    pub thread: Thread,
    /// `None` if its birth was not seen.
    parent: Option<Serial>,
    has_exited: bool,
    pub state: T,
}

impl<T> ThreadNode<T> {
    pub fn has_exited(&self) -> bool {
        self.has_exited
    }

    pub fn parent(&self) -> Option<Serial> {
        self.parent
    }

    fn is_living_child(&self) -> bool {
        self.parent.is_some() && !self.has_exited
    }
}

pub struct ThreadTree<T> {
    nodes: BTreeMap<Serial, ThreadNode<T>>,
    /// The latest thread to have each tid.
    by_tid: HashMap<Tid, Serial>,
    next_serial: u64,
    living_new_thread_count: usize,
}

impl<T> Default for ThreadTree<T> {
    fn default() -> Self {
        Self {
            nodes: BTreeMap::new(),
            by_tid: HashMap::default(),
            next_serial: 0,
            living_new_thread_count: 0,
        }
    }
}

impl<T> ThreadTree<T> {
    /// An earlier thread with the same tid stays, and can be found only by its serial.
    pub fn add(&mut self, thread: Thread, parent: Option<Serial>, state: T) -> &mut ThreadNode<T> {
        let serial = self.next_serial();
        self.next_serial += 1;
        self.by_tid.insert(thread.tid, serial);
        self.living_new_thread_count += usize::from(parent.is_some());
        self.nodes.entry(serial).or_insert(ThreadNode { serial, thread, parent, has_exited: false, state })
    }

    /// Adds a child, and its parent if that is new. An earlier thread with the child's tid is removed.
    pub fn note_birth(&mut self, child: Thread, parent: Thread, state: T)
    where
        T: Default,
    {
        if let Some(earlier) = self.serial_of(child.tid) {
            self.remove(earlier);
        }
        let parent = match self.serial_of(parent.tid) {
            Some(serial) => serial,
            None => self.add(parent, None, T::default()).serial,
        };
        self.add(child, Some(parent), state);
    }

    /// `None` if the thread is unknown, or its exit has been noted already.
    pub fn note_exit(&mut self, tid: Tid) -> Option<&mut ThreadNode<T>> {
        let node = self.nodes.get_mut(self.by_tid.get(&tid)?).filter(|node| !node.has_exited)?;
        self.living_new_thread_count -= usize::from(node.is_living_child());
        node.has_exited = true;
        Some(node)
    }

    /// When a thread other than the main one calls exec, all other threads exit, and the caller takes the main thread's
    /// tid.
    pub fn note_exec(&mut self, main: Thread) {
        if !self.find(main.tid).is_some_and(ThreadNode::has_exited) {
            return;
        }
        if let Some(node) =
            self.nodes.values_mut().find(|node| node.thread.pid == main.pid && !node.has_exited)
        {
            self.by_tid.remove(&node.thread.tid);
            self.by_tid.insert(main.tid, node.serial);
            node.thread = main;
        }
    }

    pub fn remove(&mut self, serial: Serial) -> Option<ThreadNode<T>> {
        let node = self.nodes.remove(&serial)?;
        self.living_new_thread_count -= usize::from(node.is_living_child());
        if self.serial_of(node.thread.tid) == Some(serial) {
            self.by_tid.remove(&node.thread.tid);
        }
        Some(node)
    }

    /// The serial that the next thread to be added will get.
    pub fn next_serial(&self) -> Serial {
        Serial(self.next_serial)
    }

    /// How many threads were seen to be born, and have not exited.
    pub fn living_new_thread_count(&self) -> usize {
        self.living_new_thread_count
    }

    pub fn serial_of(&self, tid: Tid) -> Option<Serial> {
        self.by_tid.get(&tid).copied()
    }

    pub fn find(&self, tid: Tid) -> Option<&ThreadNode<T>> {
        self.nodes.get(self.by_tid.get(&tid)?)
    }

    pub fn find_mut(&mut self, tid: Tid) -> Option<&mut ThreadNode<T>> {
        self.nodes.get_mut(self.by_tid.get(&tid)?)
    }

    pub fn get_mut(&mut self, serial: Serial) -> Option<&mut ThreadNode<T>> {
        self.nodes.get_mut(&serial)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &ThreadNode<T>> {
        self.nodes.values()
    }

    /// Oldest first.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut ThreadNode<T>> {
        self.nodes.values_mut()
    }
}

#[cfg(test)]
mod tests {
    use precord_format::Pid;

    use super::*;

    fn thread(tid: u32) -> Thread {
        Thread { pid: Pid(1), tid: Tid(tid) }
    }

    #[test]
    fn a_birth_or_exit_that_is_reported_twice_counts_once() {
        let mut tree = ThreadTree::default();
        tree.note_birth(thread(2), thread(1), ());
        tree.note_birth(thread(2), thread(1), ());
        assert_eq!((tree.iter().count(), tree.living_new_thread_count()), (2, 1));
        let parent = tree.serial_of(Tid(1));
        assert_eq!(tree.note_exit(Tid(2)).unwrap().parent(), parent);
        assert!(tree.note_exit(Tid(2)).is_none());
        assert_eq!(tree.living_new_thread_count(), 0);
    }

    #[test]
    fn removing_a_thread_leaves_the_next_one_with_its_tid() {
        let mut tree = ThreadTree::default();
        let earlier = tree.add(thread(2), None, "earlier").serial;
        tree.add(thread(2), None, "later");
        assert_eq!(tree.remove(earlier).unwrap().state, "earlier");
        assert_eq!(tree.find(Tid(2)).unwrap().state, "later");
    }

    #[test]
    fn a_thread_that_calls_exec_takes_the_main_threads_tid() {
        let mut tree = ThreadTree::default();
        tree.note_birth(thread(2), thread(1), "caller");
        tree.note_exit(Tid(1));
        tree.note_exec(thread(1));
        assert_eq!(tree.find(Tid(1)).unwrap().state, "caller");
        assert!(tree.find(Tid(2)).is_none());
    }
}
