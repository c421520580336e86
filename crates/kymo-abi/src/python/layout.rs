//! The offsets of the fields that Kymo reads in a CPython interpreter's structures, on x86-64.
//!
//! From 3.13 on the interpreter publishes them. Before, all releases of a minor version share them,
//! and they are listed here.

/// The size of `PyObject` in a build with the GIL.
const USUAL_HEADER: u64 = 16;

/// Declares [`Layout`], from each field's offsets in 3.9 to 3.12. Zero stands where a version has no use for it.
macro_rules! layout {
    ($($(#[$doc:meta])* $name:ident: $values:expr;)*) => {
        /// The offsets of one CPython 3.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Layout {
            pub(super) minor: u8,
            pub(super) is_free_threaded: bool,
            $(pub(super) $name: u32,)*
        }

        impl Layout {
            /// The layout of 3.9 to 3.12.
            pub(super) fn of_old_version(minor: u8) -> Option<Self> {
                let index = usize::from(minor).checked_sub(9)?;
                Some(Self { minor, is_free_threaded: false, $($name: *$values.get(index)?,)* })
            }
            $(
                $(#[$doc])*
                #[inline]
                pub fn $name(&self) -> u64 {
                    self.$name.into()
                }
            )*
        }
    };
}

layout! {
    /// `_PyRuntimeState.interpreters.head`
    runtime_interpreters: [32, 32, 40, 40];
    /// `PyInterpreterState.next`
    interpreter_next: [0, 0, 0, 0];
    /// `PyInterpreterState.threads.head`
    interpreter_threads: [8, 8, 16, 72];
    /// `PyThreadState.thread_id`
    state_thread: [176, 176, 152, 136];
    /// `PyThreadState.c_profilefunc`
    state_profiler: [56, 56, 64, 0];
    /// The innermost frame, or in 3.11 and 3.12 the `_PyCFrame` that has it.
    state_frame: [24, 24, 56, 56];
    /// The caller's frame.
    frame_previous: [24, 24, 48, 8];
    /// A frame's code object.
    frame_code: [32, 32, 32, 0];
    /// The last instruction: an index before 3.11, and then an address.
    frame_position: [104, 96, 56, 56];
    /// The byte that says what holds the frame.
    frame_owner: [0, 0, 69, 70];
    /// A frame's variables, the arguments first.
    frame_locals: [360, 352, 72, 72];
    /// `tlbc_index`, which says which copy of the bytecode a frame runs.
    frame_copy: [0, 0, 0, 0];
    /// `co_flags`
    code_flags: [36, 36, 48, 48];
    /// `co_argcount`. `co_kwonlyargcount` is 8 bytes on.
    code_arguments: [16, 16, 56, 52];
    /// The names of a code object's variables.
    code_variables: [72, 72, 96, 96];
    /// `co_consts`
    code_constants: [56, 56, 24, 24];
    /// `co_firstlineno`
    code_first_line: [40, 40, 72, 68];
    /// `co_filename`
    code_file: [104, 104, 112, 112];
    /// `co_qualname`, or `co_name` before 3.11.
    code_name: [112, 112, 128, 128];
    /// The table of lines.
    code_lines: [120, 120, 136, 136];
    /// `co_code_adaptive`
    code_bytecode: [0, 0, 184, 192];
    /// `co_tlbc`, the array of the threads' copies of the bytecode. Its length comes first.
    code_copies: [0, 0, 0, 0];
    /// The characters of a compact ASCII string.
    ascii_text: [48, 48, 48, 40];
    /// The characters of any other compact string.
    wide_text: [72, 72, 72, 56];
    /// The end of the header that all objects have, which is longer without the GIL.
    header_end: [16, 16, 16, 16];
}

impl Layout {
    /// The 11 of 3.11.
    #[inline]
    pub fn minor(&self) -> u8 {
        self.minor
    }

    /// Whether the interpreter is built to run without the GIL.
    pub fn is_free_threaded(&self) -> bool {
        self.is_free_threaded
    }

    /// The offset of `ob_type`, with which the header of an object ends.
    #[inline]
    pub fn object_type(&self) -> u64 {
        self.header_end().wrapping_sub(8)
    }

    /// The offset of an object's field that lies at `usual` in a build with the GIL.
    #[inline]
    pub fn in_object(&self, usual: u64) -> u64 {
        usual
            .wrapping_add(self.header_end())
            .wrapping_sub(USUAL_HEADER)
    }

    /// The lowest bit of `kind` in a string's state. The flags `compact` and `ascii` follow its three.
    pub fn text_kind_bit(&self) -> u32 {
        if self.is_free_threaded && self.minor >= 14 {
            8
        } else {
            2
        }
    }
}
