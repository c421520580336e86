//! The command of a new process image, as the kernel has laid it out on the stack. Reading it there
//! is far cheaper than reading `/proc`.

use core::ffi::c_char;

use crate::core::text::{bytes, entries};

#[derive(Clone, Copy)]
pub struct Command {
    arguments: *const *const c_char,
    /// The path that was passed to `exec`.
    path: &'static [u8],
}

impl Command {
    /// `None` if the command was `ld.so PROGRAM`, as the loader then drops its own arguments.
    ///
    /// # Safety
    /// These are the lists that the kernel made, which no code of the program's has changed yet.
    pub unsafe fn on_stack(
        arguments: *const *const c_char,
        environment: *const *const c_char,
    ) -> Option<Self> {
        let (mut loader_address, mut path) = (0, &[][..]);
        // SAFETY: the auxiliary vector follows the null that ends the environment. It is a list of
        // pairs, which `AT_NULL` ends, and the value of `AT_EXECFN` is a C string on the stack.
        unsafe {
            let mut end = environment;
            while !(*end).is_null() {
                end = end.add(1);
            }
            let mut pair = end.add(1).cast::<[u64; 2]>();
            loop {
                match *pair {
                    [libc::AT_NULL, _] => break,
                    [libc::AT_BASE, address] => loader_address = address,
                    [libc::AT_EXECFN, address] => path = bytes(address as *const c_char),
                    _ => {}
                }
                pair = pair.add(1);
            }
        }
        (loader_address != 0).then_some(Self { arguments, path })
    }

    fn arguments(&self) -> impl Iterator<Item = &'static [u8]> {
        // SAFETY: the promise made to `on_stack`.
        unsafe { entries(self.arguments) }
    }

    /// The path of the running file, unless the kernel may have run an interpreter in its place.
    /// The kernel passes a script's path to the interpreter as an argument.
    pub fn executed_file(&self) -> Option<&'static [u8]> {
        let may_be_script = self
            .arguments()
            .skip(1)
            .any(|argument| argument == self.path);
        (!may_be_script && !self.path.is_empty()).then_some(self.path)
    }

    /// Fills `buffer` as reading `/proc/self/cmdline` would, and returns how much of it is filled.
    pub fn copy_arguments(&self, buffer: &mut [u8]) -> usize {
        let mut filled = 0;
        for argument in self.arguments() {
            for (target, byte) in buffer
                .iter_mut()
                .skip(filled)
                .zip(argument.iter().chain(&[0]))
            {
                *target = *byte;
                filled += 1;
            }
        }
        filled
    }
}
