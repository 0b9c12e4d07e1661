//! Makes the allocator give freed memory back, so that the budget for requests bounds the process.

/// glibc keeps freed blocks of up to 32 MiB in each of its arenas, and makes eight arenas for each
/// core. The large requests of many threads would then add up, even if they came one at a time.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "`mallopt` and `malloc_trim` have no safe wrappers")]
pub fn configure() {
    const MAPPED_BYTES_MIN: libc::c_int = 256 * 1024;
    const ARENAS_MAX: libc::c_int = 8;
    // SAFETY: It takes no pointers, and is called before the server starts any thread.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_BYTES_MIN);
        libc::mallopt(libc::M_ARENA_MAX, ARENAS_MAX);
    }
    // A large entry leaves millions of small freed blocks in one arena. The next may use another.
    let trim = || loop {
        std::thread::sleep(std::time::Duration::from_secs(1));
        // SAFETY: It takes no pointers, and locks each arena itself.
        unsafe { libc::malloc_trim(0) };
    };
    // Without this thread the server only holds more memory.
    let _ = std::thread::Builder::new().name("streambook-trim".to_owned()).spawn(trim);
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn configure() {}
