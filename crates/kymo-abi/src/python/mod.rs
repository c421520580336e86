//! Where CPython keeps a thread's frames. The agent reads them from inside, and the sampler from outside.
//!
//! The offsets are those of the default build for x86-64, which all releases of a minor version share.

/// The function that runs bytecode. The module that exports it is an interpreter.
pub const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
/// A chain of more frames than this is taken for a loop.
pub const MAX_FRAMES: usize = 16_384;
/// A sample or a wait gets only this many of the innermost frames, as reading them takes time.
pub const MAX_SAMPLED_FRAMES: usize = 2048;
/// Functions with a lower number than this can be switched off, by their bit in the shared header.
pub const SWITCHES: usize = 1 << 20;

/// In place of a stack pointer, in the records of Python calls. Each is a multiple of
/// [`crate::runtime::IF_ANY`], so that it says "by name".
pub mod passage {
    /// A call begins, or returns.
    pub const PLAIN: u64 = 128;
    /// A generator or a coroutine goes on, or is suspended.
    pub const INTERIM: u64 = 256;
    /// An exception ends the call.
    pub const RAISED: u64 = 384;
}

/// The minor version of a CPython 3 whose layout is known.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version(u8);

/// A frame that is running.
#[derive(Clone, Copy, PartialEq)]
pub struct Activation {
    /// Its own address, which is not sent.
    pub frame: u64,
    /// The address of its code object.
    pub code: u64,
    /// How many bytes into the bytecode it is.
    pub offset: u32,
    /// Whether it is the outermost that one call of [`EVALUATOR`] runs.
    pub is_entry: bool,
}

impl Activation {
    /// As it is sent.
    pub fn encode(self) -> [u64; 2] {
        [self.code, u64::from(self.offset) << 1 | u64::from(self.is_entry)]
    }

    /// The one that was sent.
    pub fn decode([code, rest]: [u64; 2]) -> Self {
        Self { frame: 0, code, offset: (rest >> 1) as u32, is_entry: rest & 1 != 0 }
    }
}

/// A method for each field, from its offsets in 3.9 to 3.14. Zero stands where a version has no use for it.
macro_rules! offsets {
    ($($(#[$doc:meta])* $name:ident: $values:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(self) -> u64 {
            const ALL: [u16; 6] = $values;
            ALL.get(usize::from(self.0) - 9).map_or(0, |it| (*it).into())
        }
    )*};
}

impl Version {
    /// `exports` says whether the interpreter has a symbol, and `number` is the value of `Py_Version`.
    pub fn of(exports: impl Fn(&str) -> bool, number: Option<u64>) -> Option<Self> {
        // Objects have other headers without the GIL, and before 3.13 where references are traced.
        let traces_references = number < Some(0x30d << 16) && exports("_Py_ForgetReference");
        if exports("_Py_DecRefShared") || traces_references {
            return None;
        }
        match number.map(|it| it >> 16) {
            Some(both @ 0x30b..=0x30e) => Some(Self(both as u8)),
            Some(_) => None,
            None if exports("PyIter_Send") => Some(Self(10)),
            None => exports("PyThreadState_GetFrame").then_some(Self(9)),
        }
    }

    /// The 11 of 3.11.
    #[inline]
    pub fn minor(self) -> u8 {
        self.0
    }

    offsets! {
        /// `_PyRuntimeState.interpreters.head`. From 3.13 on, the runtime says where that is.
        runtime_interpreters: [32, 32, 40, 40, 0, 0];
        /// `PyInterpreterState.threads.head`, likewise.
        interpreter_threads: [8, 8, 16, 72, 0, 0];
        /// `PyThreadState.thread_id`
        state_thread: [176, 176, 152, 136, 152, 152];
        /// `PyThreadState.c_profilefunc`
        state_profiler: [56, 56, 64, 0, 0, 0];
        /// The innermost frame, or in 3.11 and 3.12 the `_PyCFrame` that has it.
        state_frame: [24, 24, 56, 56, 72, 72];
        /// The caller's frame.
        frame_previous: [24, 24, 48, 8, 8, 8];
        /// Its code object.
        frame_code: [32, 32, 32, 0, 0, 0];
        /// The last instruction: an index before 3.11, and then an address.
        frame_position: [104, 96, 56, 56, 56, 56];
        /// The byte that says what holds the frame.
        frame_owner: [0, 0, 69, 70, 70, 74];
        /// Its variables, the arguments first.
        frame_locals: [360, 352, 72, 72, 72, 80];
        /// `co_flags`
        code_flags: [36, 36, 48, 48, 48, 48];
        /// `co_argcount`. `co_kwonlyargcount` is 8 bytes on.
        code_arguments: [16, 16, 56, 52, 52, 52];
        /// The names of its variables.
        code_variables: [72, 72, 96, 96, 96, 96];
        /// `co_consts`
        code_constants: [56, 56, 24, 24, 24, 24];
        /// `co_firstlineno`
        code_first_line: [40, 40, 72, 68, 68, 68];
        /// `co_filename`
        code_file: [104, 104, 112, 112, 112, 112];
        /// `co_qualname`, or `co_name` before 3.11.
        code_name: [112, 112, 128, 128, 128, 128];
        /// The table of lines.
        code_lines: [120, 120, 136, 136, 136, 136];
        /// `co_code_adaptive`
        code_bytecode: [0, 0, 184, 192, 200, 208];
        /// The characters of a compact ASCII string.
        ascii_text: [48, 48, 48, 40, 40, 40];
        /// Those of any other compact string.
        wide_text: [72, 72, 72, 56, 56, 56];
    }

    /// The frame that the thread of this `PyThreadState` is running, or zero.
    pub fn innermost(self, state: u64, word: &mut impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        let found = word(state.wrapping_add(self.state_frame()))?;
        match self.0 {
            11 => word(found.wrapping_add(8)),
            12 => word(found),
            _ => Some(found),
        }
    }

    /// Shows `visit` the thread's frames from the innermost out. `word` reads aligned memory, and
    /// `None` means that it failed, or that the chain did not end.
    pub fn walk(
        self,
        state: u64,
        word: &mut impl FnMut(u64) -> Option<u64>,
        visit: impl FnMut(Activation),
    ) -> Option<()> {
        self.walk_at_most(MAX_FRAMES, state, word, visit)?.then_some(())
    }

    /// Walks along at most `limit` frames, and says whether they were all. `None` if a read failed.
    pub fn walk_at_most(
        self,
        limit: usize,
        state: u64,
        word: &mut impl FnMut(u64) -> Option<u64>,
        mut visit: impl FnMut(Activation),
    ) -> Option<bool> {
        /// From 3.12 on, each call of the evaluator puts a frame with this owner before its own.
        const SHIM: u8 = 3;
        let (mut frame, mut held) = (self.innermost(state, word)?, None::<Activation>);
        for _ in 0..limit {
            if frame == 0 {
                held.map(|it| Activation { is_entry: true, ..it }).into_iter().for_each(&mut visit);
                return Some(true);
            }
            let mut field = |offset: u64| {
                word(frame.wrapping_add(offset & !7)).map(|it| it >> (offset % 8 * 8))
            };
            let is_shim = self.0 >= 12 && field(self.frame_owner())? as u8 >= SHIM;
            let is_entry = self.0 < 11 || self.0 == 11 && field(self.frame_owner() - 1)? as u8 != 0;
            let (code, position) = (field(self.frame_code())? & !7, field(self.frame_position())?);
            let offset = match self.0 {
                9 => (position as i32).max(0) as u32,
                10 => (position as i32).max(0) as u32 * 2,
                _ => position.saturating_sub(code.wrapping_add(self.code_bytecode())) as u32,
            };
            let done = held.map(|it| Activation { is_entry: it.is_entry || is_shim, ..it });
            done.into_iter().for_each(&mut visit);
            held = (!is_shim).then_some(Activation { frame, code, offset, is_entry });
            frame = field(self.frame_previous())?;
        }
        Some(false)
    }
}
