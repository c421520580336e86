//! Link options of the agent.

fn main() {
    // Our constructor must run before those of the program's libraries, whose calls are traced.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst");
    // The kernel may hold a pointer to the probe's descriptor.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The C runtime's start files would add `_init` and `_fini`, which have nothing to do here and
    // cost each process two page faults.
    println!("cargo::rustc-cdylib-link-arg=-nostartfiles");
    // An undefined symbol is an error. The panic handler relies on that to forbid panics.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,defs");
    // A hook that calls another hook means ours, even if the program defines that name too.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
}
