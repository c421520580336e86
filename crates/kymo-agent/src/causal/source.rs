//! Ties causal experiments to the life of the process, and lists the calls that they wrap.

use kymo_abi::runtime::Library;

use super::blocking::Shape;
use crate::core::process;
use crate::runtimes::table::Shape::Causal as Wrapped;
use crate::runtimes::table::{self, Table};
use crate::source::{Ending, Source};

/// The source of causal experiments.
pub struct Causal;

impl Source for Causal {
    fn start(&self) {
        super::install();
    }

    fn after_fork(&self) {
        super::start_thread(super::settled());
    }

    fn thread_ending(&self) {
        super::end_thread();
    }

    fn process_ending(&self, _: Ending) {
        if super::experiments().is_some()
            && !kymo_abi::are_ticks_frozen()
            && process::joined().is_some()
        {
            super::end_thread();
        }
    }
}

/// A causal run wraps these functions, and no others.
pub static TABLES: [Table; 1] = [Table::new(Library::PTHREAD, "", FUNCTIONS)];

#[rustfmt::skip]
const FUNCTIONS: &[(table::Shape, &str)] = &[
    (Wrapped(Shape::Wakes), "pthread_mutex_unlock pthread_rwlock_unlock pthread_spin_unlock pthread_cond_signal
        pthread_cond_broadcast pthread_kill pthread_sigqueue sem_post kill sigqueue mtx_unlock cnd_signal cnd_broadcast"),
    (Wrapped(Shape::Waits(0)), "pthread_join pthread_timedjoin_np pthread_clockjoin_np pthread_mutex_lock
        pthread_mutex_timedlock pthread_mutex_clocklock pthread_rwlock_rdlock pthread_rwlock_timedrdlock
        pthread_rwlock_clockrdlock pthread_rwlock_wrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock
        pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait sem_wait sem_timedwait sem_clockwait
        sigwait mtx_lock mtx_timedlock cnd_wait cnd_timedwait"),
    (Wrapped(Shape::Waits(i32::MAX)), "wait waitpid waitid wait3 wait4 sigwaitinfo sigtimedwait"),
    (Wrapped(Shape::Barrier), "pthread_barrier_wait"),
    (Wrapped(Shape::Reads(true)), "read __read_chk readv recv __recv_chk recvfrom __recvfrom_chk recvmsg accept accept4 eventfd_read"),
    (Wrapped(Shape::Reads(false)), "poll __poll_chk ppoll __ppoll_chk select pselect epoll_wait epoll_pwait epoll_pwait2"),
    (Wrapped(Shape::Writes), "write writev send sendto sendmsg connect eventfd_write"),
    (Wrapped(Shape::Sleeps), "sleep usleep nanosleep clock_nanosleep"),
    (Wrapped(Shape::Syscall), "syscall"),
    (Wrapped(Shape::Masks), "sigprocmask pthread_sigmask"),
    (Wrapped(Shape::Handles(true)), "sigaction"),
    (Wrapped(Shape::Handles(false)), "signal __sysv_signal"),
];
