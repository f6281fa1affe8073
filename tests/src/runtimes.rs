//! How programs start, exit and read their clocks: the part of a [`Truth`] that their runtime gives.

use crate::Truth;

/// From the entry point to `main`. Without its debug file, glibc has no name for the third frame.
const GLIBC_START: &str = "_start;__libc_start_main*;__libc_start_call_main|libc.so.6+0x*";
const GLIBC_THREAD: &str = "clone3|__clone3|clone|__clone|thread_start|libc.so.6+0x*;\
    start_thread|libc.so.6+0x*";

/// The vDSO's name for `clock_gettime`, on x86-64 and on arm64. What it calls has no name.
pub const VDSO_CLOCK: &str = "__vdso_clock_gettime|__kernel_clock_gettime";

impl Truth {
    /// A program that glibc starts. Its paths go on from `main`, which may itself call libraries.
    pub fn c() -> Self {
        Self::default()
            .aside(&format!("{GLIBC_START};main;..."))
            .aside(&format!("{GLIBC_START};exit;*+"))
            .aside(&format!("{GLIBC_START};_setjmp|__sigsetjmp|__sigjmp_save"))
            .reserving("__libc_start_call_main;main")
            // Constructors and, in a static program, all that the loader would do.
            .aside("__libc_start_main*;...")
            // Where `_start` calls the C library through a stub that is bound on first use.
            .aside("_start;.plt|_dl_runtime_resolve*;...")
            .aside("_start;_dl_start|ld-linux*+0x*;*+")
            .aside("_dl_start_user|ld-linux*+0x*;_dl_init|ld-linux*+0x*;*+")
    }

    /// A program that musl starts. Its shared library names only the functions that it exports.
    pub fn musl() -> Self {
        Self::default()
            .aside("_start;libc_start_main_stage2|libc.so+0x*;main;...")
            .reserving("main")
            .aside("libc_start_main_stage2|libc.so+0x*;...")
            .aside("_start;_start_c|__libc_start_main;...")
            // The loader.
            .aside("libc.so+0x*;...")
    }

    /// Adds the work of a thread that glibc starts, from the function that the thread was given.
    pub fn thread(self, path: &str) -> Self {
        self.reserving(path)
            .library_work(&format!("{GLIBC_THREAD};{path}"))
            .aside(&format!("{GLIBC_THREAD};..."))
    }

    /// Adds the readings of the clock that `FOR_CPU_MS` and `BURN` make in this function.
    pub fn timed_in(self, function: &str) -> Self {
        let reader = format!("{function};cpu_ms_[i]?");
        self.library_work(&format!(
            "{reader};clock_gettime|__clock_gettime;{VDSO_CLOCK};[vdso]+0x*?"
        ))
        .aside(&format!("{reader};*@plt|*.plt*"))
        .aside(&format!("{reader};_dl_runtime_resolve*|ld-linux*+0x*;..."))
    }

    /// Node.js, whose paths go on from `node::Start`. Its other threads compile and collect garbage.
    pub fn node() -> Self {
        Self::c()
            .aside("__libc_start_main*;__libc_start_call_main;main|node+0x*?;node::Start;...")
            .aside(&format!("{GLIBC_THREAD};..."))
    }

    /// HotSpot, whose paths go on from `JavaMain`. As it starts, its own C++ calls generated stubs.
    pub fn jvm() -> Self {
        Self::c()
            .aside(&format!("{GLIBC_THREAD};*;JavaMain;..."))
            .aside("JavaMain;*JNI_CreateJavaVM|*DestroyJavaVM|*DetachCurrentThread;*|[unknown]+")
            .aside(&format!("{GLIBC_THREAD};thread_native_entry;*|[unknown]+"))
            // The launcher, which is stripped.
            .aside("java+0x*;__libc_start_main;__libc_start_call_main;*+")
            .aside(&format!("{GLIBC_THREAD};..."))
    }

    /// A Go program. The paths of its goroutines go on from `runtime.goexit`.
    pub fn go() -> Self {
        Self::c()
            .aside(&format!("{GLIBC_THREAD};..."))
            .aside("runtime.goexit;runtime.*;...")
            // The scheduler works for no goroutine. It is entered by `mcall`, or by a goroutine
            // that yields in `morestack`.
            .aside("_rt0_*|runtime.rt0_go|runtime.mstart|runtime.clone;*+")
            .aside("runtime.mcall;runtime.*|gosave_*;*+")
            .aside("runtime.morestack;runtime.newstack;runtime.gopreempt_m*|runtime.goschedImpl|runtime.preemptPark;*+")
            .aside("runtime.gogo|gogo;...")
            .interrupted_by("runtime.asyncPreempt|runtime.morestack*;...")
            .interrupted_by(
                "runtime.sigreturn*|__restore_rt|__kernel_rt_sigreturn|[vdso]+0x*;runtime.*igtramp;...",
            )
    }
}
