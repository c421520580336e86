//! What stands between a caller and a wrapped function.

use core::ptr::{from_ref, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use kymo_abi::record::RecordKind;
use kymo_abi::runtime::{CallInfo, FIRST_SLOT, Library, Operation};
use kymo_abi::ticks;

use super::names::Name;
use super::tables::{Function, Shape, Table};
use super::{locks, mpi, pop_if_any, push, tell, user};
use crate::core::text::{hash, mix};
use crate::core::{arch, thread};
use crate::runtimes::thunks::{self, Arguments};

/// Threads that race to fill one store the same values.
pub struct Wrapper {
    key: AtomicU64,
    real: AtomicUsize,
    /// The same if it is not recorded inside another library's call, and else zero.
    pub when_nested: AtomicUsize,
    /// How much of the stack may hold arguments.
    pub stack_bytes: AtomicUsize,
    table: AtomicPtr<Table>,
    shape: AtomicPtr<Shape>,
    /// The two fields of an [`mpi::Form`].
    has_large_counts: AtomicBool,
    is_persistent: AtomicBool,
    /// The two pieces of the name, as addresses and lengths.
    pieces: [[AtomicUsize; 2]; 2],
}

pub static WRAPPERS: [Wrapper; thunks::COUNT] = [const {
    Wrapper {
        key: AtomicU64::new(0),
        real: AtomicUsize::new(0),
        when_nested: AtomicUsize::new(0),
        stack_bytes: AtomicUsize::new(0),
        table: AtomicPtr::new(null_mut()),
        shape: AtomicPtr::new(null_mut()),
        has_large_counts: AtomicBool::new(false),
        is_persistent: AtomicBool::new(false),
        pieces: [const { [const { AtomicUsize::new(0) }; 2] }; 2],
    }
}; thunks::COUNT];

/// The address of a thunk that stands in for `real`, unless all are taken.
pub fn thunk_for(function: Function, real: usize) -> Option<usize> {
    const PROBES: usize = 64;
    let key = mix(hash(1 << 56, function.word.as_bytes()), real as u64) | 1;
    let mut candidates = (0..PROBES).map(|step| ((key >> 32) as usize + step) % thunks::COUNT);
    candidates.find_map(|index| {
        let it = WRAPPERS.get(index)?;
        let holder = match it.key.load(Acquire) {
            0 => it
                .key
                .compare_exchange(0, key, AcqRel, Acquire)
                .err()
                .unwrap_or(key),
            holder => holder,
        };
        if holder == key && it.real.load(Acquire) == 0 {
            it.table.store(from_ref(function.table).cast_mut(), Relaxed);
            it.shape.store(from_ref(function.shape).cast_mut(), Relaxed);
            it.has_large_counts
                .store(function.mpi_form.has_large_counts, Relaxed);
            it.is_persistent
                .store(function.mpi_form.is_persistent, Relaxed);
            for ([address, length], piece) in
                it.pieces.iter().zip([function.table.prefix, function.word])
            {
                address.store(piece.as_ptr() as usize, Relaxed);
                length.store(piece.len(), Relaxed);
            }
            if matches!(
                function.shape,
                Shape::Plain | Shape::Sized(..) | Shape::Progress | Shape::Mpi(_)
            ) {
                it.when_nested.store(real, Relaxed);
            }
            it.stack_bytes
                .store(8 * function.most_stack_words(), Relaxed);
            it.real.swap(real, AcqRel);
        }
        (holder == key).then(|| thunks::address(index))
    })
}

impl Wrapper {
    pub fn library(&self) -> Library {
        // SAFETY: a thunk is given out only after its static table is stored.
        unsafe { (*self.table.load(Relaxed)).library }
    }

    /// `work` gets its name.
    #[inline(always)]
    pub fn with_name(&self, work: impl FnOnce(Name)) {
        // SAFETY: those are the parts of static strings.
        let piece = |[address, length]: &[AtomicUsize; 2]| unsafe {
            core::slice::from_raw_parts(address.load(Relaxed) as *const u8, length.load(Relaxed))
        };
        work(Name::with_key(
            self.library(),
            &self.pieces.each_ref().map(piece),
            self.key.load(Relaxed),
        ));
    }
}

/// One call on its way through a wrapper.
pub struct Call<'a> {
    wrapper: &'static Wrapper,
    pub arguments: &'a mut Arguments,
    /// Where its return address lies.
    place: u64,
    /// When the real function returned.
    end: u64,
}

impl Call<'_> {
    #[inline(always)]
    pub fn word(&self, index: u8) -> usize {
        self.arguments.get(usize::from(index)).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn int(&self, index: u8) -> i32 {
        self.word(index) as i32
    }

    #[inline(always)]
    pub fn mpi_form(&self) -> mpi::Form {
        mpi::Form {
            has_large_counts: self.wrapper.has_large_counts.load(Relaxed),
            is_persistent: self.wrapper.is_persistent.load(Relaxed),
        }
    }

    /// # Safety
    /// `value` is valid as that argument until the call has returned.
    pub unsafe fn replace(&mut self, index: u8, value: usize) {
        self.arguments
            .get_mut(usize::from(index))
            .into_iter()
            .for_each(|it| *it = value);
    }

    /// Calls the real function, and records nothing.
    #[inline(always)]
    pub fn forward(&self) -> usize {
        // SAFETY: these are the arguments that the program meant for it.
        unsafe { thunks::call(self.wrapper.real.load(Relaxed), self.arguments) }
    }

    /// Records the call. `describe` gets the result, to tell what it has done.
    #[inline(always)]
    pub fn run(&mut self, describe: impl FnOnce(&Self, usize)) -> usize {
        self.enter(ticks(), 0);
        self.finish(describe)
    }

    /// The same for a call that is only counted unless `has_succeeded`.
    pub fn poll(
        &mut self,
        has_succeeded: impl FnOnce(&Self, usize) -> bool,
        describe: impl FnOnce(&Self, usize),
    ) -> usize {
        let (start, result) = (ticks(), self.forward());
        self.end = ticks();
        if has_succeeded(self, result) {
            self.enter(start, 0);
            describe(self, result);
            self.exit();
        } else {
            arch::thread()
                .calls
                .polls
                .add(self.wrapper, start, self.end);
        }
        result
    }

    #[inline(always)]
    pub fn tell(&self, detail: CallInfo) {
        tell(detail, self.end);
    }

    #[inline(always)]
    fn enter(&self, now: u64, code: usize) {
        arch::thread().calls.polls.flush(now);
        self.wrapper.with_name(
            #[inline(always)]
            |name| {
                if code == 0 { name } else { name.at(code) }.record(
                    RecordKind::Enter,
                    self.place,
                    now,
                )
            },
        );
    }

    #[inline(always)]
    fn finish(&mut self, describe: impl FnOnce(&Self, usize)) -> usize {
        let result = self.forward();
        self.end = ticks();
        describe(self, result);
        self.exit();
        result
    }

    #[inline(always)]
    fn exit(&self) {
        thread::record(RecordKind::Exit.site(FIRST_SLOT), self.place, self.end);
    }

    /// Records it under a name that mentions the source of `code`.
    fn run_named_after(&mut self, code: usize) -> usize {
        self.enter(ticks(), code);
        self.finish(|_, _| ())
    }

    /// The last byte of the call instruction.
    fn caller(&self) -> usize {
        // SAFETY: the thunk was called, so that is its return address.
        unsafe { *(self.place as *const usize) - 1 }
    }

    /// One of a library that may call another, as MPI does UCX. The thunks pass the inner ones on.
    #[inline(always)]
    fn outermost(&mut self, record: impl FnOnce(&mut Self) -> usize) -> usize {
        let outer = &arch::thread().calls.outer;
        outer.set(self.place);
        let result = record(self);
        outer.set(0);
        result
    }
}

/// # Safety
/// Only the thunk of this `index` calls it, with the program's arguments and its own stack pointer.
pub unsafe extern "C" fn dispatch(index: u32, arguments: &mut Arguments, place: u64) -> usize {
    // SAFETY: the wrapper's shape is that of the function which the program has called.
    unsafe {
        let Some(wrapper) = WRAPPERS.get(index as usize) else {
            return 0;
        };
        let mut call = Call {
            wrapper,
            arguments,
            place,
            end: 0,
        };
        // A thunk is given out only after its static shape is stored.
        match *wrapper.shape.load(Relaxed) {
            Shape::Plain => call.outermost(|call| call.run(|_, _| ())),
            Shape::Sized(count, unit) => call.outermost(|call| {
                call.run(|call, _| {
                    call.tell(CallInfo {
                        bytes: (call.word(count) as u64).saturating_mul(unit.into()),
                        ..CallInfo::of(Operation::Bytes)
                    })
                })
            }),
            Shape::Mpi(shape) => call.outermost(|call| mpi::run(call, shape)),
            Shape::Lock(shape) => locks::run(&mut call, shape),
            Shape::Causal(shape) => crate::causal::blocking::run(&mut call, shape),
            Shape::Marker(kind) => user::roctx(&call, kind),
            Shape::Switch(is_on) => {
                thread::switch_profiler(is_on);
                call.forward()
            }
            Shape::Progress => {
                call.outermost(|call| call.poll(|_, result| result as u32 != 0, |_, _| ()))
            }
            Shape::AtCaller => call.run_named_after(call.caller()),
            Shape::Body => call.run_named_after(wrapper.real.load(Relaxed)),
            Shape::Parallel => run_with_body(&mut call, true),
            Shape::Task => run_with_body(&mut call, false),
            Shape::LoopStart => {
                push(Name::new(Library::OPENMP, &[b"omp_loop"]).at(call.caller()));
                call.forward()
            }
            Shape::LoopEnd { waits } => {
                pop_if_any(Library::OPENMP);
                if waits {
                    call.run_named_after(call.caller())
                } else {
                    call.forward()
                }
            }
        }
    }
}

/// libgomp's calls take the code to run as their first argument, which gets a wrapper too.
///
/// # Safety
/// The call's first argument is the function that libgomp is to run.
unsafe fn run_with_body(call: &mut Call, is_parallel: bool) -> usize {
    // SAFETY: a thunk behaves as the function that it stands for.
    unsafe {
        let (body, function) = (
            call.word(0),
            if is_parallel {
                Function::IMPLICIT_TASK
            } else {
                Function::TASK
            },
        );
        call.replace(0, thunk_for(function, body).unwrap_or(body));
        if is_parallel {
            call.run_named_after(body)
        } else {
            call.forward()
        }
    }
}
