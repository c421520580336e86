//! Keeps the agent in programs that this one starts. libc's variants call each other directly,
//! so each needs a hook of its own.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::null_mut;

use super::environment::{Place, Strings, with_environment_for};
use super::next_program::Program;
use crate::core::arch::variadic_as_array;
use crate::core::errno::fail;
use crate::core::text;
use crate::loader::next::{Next, environ};

type Path = *const c_char;
type Opaque = *mut c_void;

/// Exports `$name`, which forwards its arguments with an `$environment` that suits `$program`.
/// It first calls any function that follows.
macro_rules! launcher {
    ($next:ident = $symbol:literal, $name:ident($($argument:ident: $type:ty),*), $environment:ident, $program:expr $(, $before:ident)?) => {
        static $next: Next = Next::new($symbol);

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            $($before();)?
            // SAFETY: the next definition has our type, and gets the caller's arguments.
            unsafe {
                let Some(next) = $next.get::<unsafe extern "C" fn($($type),*) -> c_int>() else {
                    return fail(libc::ENOSYS);
                };
                with_environment_for($program, Place::Stack, $environment, |$environment| next($($argument),*))
            }
        }
    };
}

launcher!(EXECVE = c"execve", execve(path: Path, argv: Strings, envp: Strings), envp, Program::At(libc::AT_FDCWD, path), tell_sources);
launcher!(EXECVPE = c"execvpe", execvpe(file: Path, argv: Strings, envp: Strings), envp, Program::Searched(file), tell_sources);
launcher!(FEXECVE = c"fexecve", fexecve(file: c_int, argv: Strings, envp: Strings), envp, Program::Open(file), tell_sources);
launcher!(
    EXECVEAT = c"execveat",
    execveat(folder: c_int, path: Path, argv: Strings, envp: Strings, flags: c_int),
    envp,
    Program::At(folder, path),
    tell_sources
);
launcher!(
    SPAWN = c"posix_spawn",
    posix_spawn(pid: Opaque, path: Path, acts: Opaque, attrs: Opaque, argv: Strings, envp: Strings),
    envp,
    Program::At(libc::AT_FDCWD, path)
);
launcher!(
    SPAWNP = c"posix_spawnp",
    posix_spawnp(pid: Opaque, file: Path, acts: Opaque, attrs: Opaque, argv: Strings, envp: Strings),
    envp,
    Program::Searched(file)
);

fn tell_sources() {
    for source in crate::sources::ALL {
        source.before_exec();
    }
}

pub fn prepare() {
    for next in [&EXECVE, &EXECVPE, &FEXECVE, &SPAWN, &SPAWNP] {
        next.address();
    }
}

fn own_environment() -> Strings {
    // SAFETY: reads the pointer as libc's own `execv` would.
    unsafe { environ.cast_const().cast() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: Path, argv: Strings) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { execve(path, argv, own_environment()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(file: Path, argv: Strings) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { execvpe(file, argv, own_environment()) }
}

unsafe extern "C" fn exec_with_trailing_environment(path: Path, argv: Strings) -> c_int {
    // SAFETY: `execle` takes the environment after the null that ends the arguments.
    unsafe {
        let count = text::entries(argv).count();
        execve(path, argv, (*argv.add(count + 1)).cast())
    }
}

variadic_as_array!(execl, execv);
variadic_as_array!(execlp, execvp);
variadic_as_array!(execle, exec_with_trailing_environment);

/// Runs `launch` with the agent's variables in `environ`, for functions that take no environment.
unsafe fn with_agent_in_environ<R>(launch: impl FnOnce() -> R) -> R {
    let own = own_environment();
    // SAFETY: `environ` changes only if it does not suit the shell, and to a copy that lasts.
    unsafe {
        with_environment_for(Program::Shell, Place::Lasting, own, |whole| {
            if whole == own {
                return launch();
            }
            environ = whole.cast_mut().cast();
            let result = launch();
            if own_environment() == whole {
                environ = own.cast_mut().cast();
            }
            result
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: Path) -> c_int {
    static NEXT: Next = Next::new(c"system");
    // SAFETY: the next definition has our type, and gets the caller's argument.
    unsafe {
        let next = NEXT.get::<unsafe extern "C" fn(Path) -> c_int>();
        next.map_or(-1, |next| with_agent_in_environ(|| next(command)))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: Path, mode: Path) -> Opaque {
    static NEXT: Next = Next::new(c"popen");
    // SAFETY: the next definition has our type, and gets the caller's arguments.
    unsafe {
        let next = NEXT.get::<unsafe extern "C" fn(Path, Path) -> Opaque>();
        next.map_or(null_mut(), |next| {
            with_agent_in_environ(|| next(command, mode))
        })
    }
}
