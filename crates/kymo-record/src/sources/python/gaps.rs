//! The words that tell the user which of Python's calls are missing from a recording, and how to get them.

use kymo_abi::python::PythonNotice;
use kymo_store::Gap;

/// The gap for something that a profiled process says it cannot trace.
pub fn of_notice(notice: PythonNotice) -> Gap {
    match notice {
        PythonNotice::UnknownPython => Gap::new(
            "unknown_python",
            "Python's calls are not traced in an interpreter that Kymo does not know. Use CPython \
             3.9 to 3.15",
        ),
        PythonNotice::UnknownGreenlets => Gap::new(
            "unknown_greenlets",
            "The Python calls of different greenlets are shown inside each other, as Kymo does \
             not know this greenlet module. Use greenlet 3",
        ),
        PythonNotice::UntimedCollections => Gap::new(
            "python_collections_missing",
            "Garbage collections are not timed in an interpreter whose module gc Kymo does not \
             know. Use CPython 3.9 to 3.15",
        ),
        PythonNotice::DeepPython => Gap::new(
            "python_too_deep",
            "Python's calls were not traced while a thread had used over half of its stack, so \
             some are missing. Raise ulimit -s or threading.stack_size, or use Python 3.12 or later",
        ),
        PythonNotice::InlinedSubscripts => Gap::new(
            "python_subscripts_missing",
            "Most calls of __getitem__ methods are missing, as Python 3.11.0 to 3.11.3 hide them \
             from tools. Use 3.11.4 or later",
        ),
        PythonNotice::ManyBuiltins => Gap::new(
            "too_many_python_builtins",
            "Some calls of Python's built-in functions are not traced, as there are over 10,000 \
             such functions. Trace their library with --libraries",
        ),
    }
}

/// The gap for a selection that matches none of the functions that ran.
pub fn nothing_matched() -> Gap {
    Gap::new(
        "no_python_function_selected",
        "No Python function that ran matches the selection. Patterns see qualified names, such as \
         Model.forward, and the names of files",
    )
}

/// The gap for `--python` on a command that ran no Python.
pub fn no_python_ran() -> Gap {
    Gap::new(
        "no_python_ran",
        "--python traced no calls, as no known CPython ran while the recording was on. Check the \
         command",
    )
}
