//! Classifies the native frames of a Python program, so that Python's own frames can take the place of
//! the interpreter's.

/// What a native frame is to Python.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The interpreter's bytecode loop, `_PyEval_EvalFrameDefault`, which runs one or more Python frames.
    Evaluator,
    /// The function that runs a garbage collection, which stacks show as `[garbage collection]`.
    Collector,
    /// Other code of the interpreter, which stacks leave out.
    Interpreter,
    /// Kymo's own code.
    Own,
    /// The greenlet extension, which starts each greenlet on top of an unrelated stack.
    Greenlet,
    /// Any other native code, such as an extension module or the C library.
    Foreign,
}
