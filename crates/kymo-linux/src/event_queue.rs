//! A queue that carries events from the threads that observe a program to the thread that stores them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The length past which producers should pause, so that slow storage costs samples and not memory.
const MAX_WAITING: usize = 400_000;

/// A handle on a queue. Clones share one queue. Adding never blocks, so a producer that could add
/// without end checks [`EventQueue::is_full`] first.
pub struct EventQueue<Event>(Arc<Mutex<Vec<Event>>>);

impl<Event> Default for EventQueue<Event> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<Event> Clone for EventQueue<Event> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Event> EventQueue<Event> {
    /// Adds one event.
    pub fn push(&self, event: Event) {
        self.waiting().push(event);
    }

    /// Adds a batch of events under one lock, and leaves `events` empty.
    pub fn append(&self, events: &mut Vec<Event>) {
        self.waiting().append(events);
    }

    /// Whether the consumer has fallen so far behind that producers should pause.
    pub fn is_full(&self) -> bool {
        self.waiting().len() > MAX_WAITING
    }

    /// Removes and returns all waiting events, oldest first.
    pub fn take_all(&self) -> Vec<Event> {
        std::mem::take(&mut self.waiting())
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<Event>> {
        // A producer that panicked leaves a valid list, and what the others add must still be stored.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
