//! Gives back the memory that large work took. Glibc would keep it for as long as the daemon lives.

use tokio::sync::Notify;

static WORK_ENDED: Notify = Notify::const_new();

pub fn note_work_ended() {
    WORK_ENDED.notify_one();
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub async fn release_after_work() {
    const M_TRIM_THRESHOLD: i32 = -1;
    const M_MMAP_THRESHOLD: i32 = -3;
    #[allow(unsafe_code, reason = "the standard library has no way to ask for these")]
    unsafe extern "C" {
        safe fn malloc_trim(kept: usize) -> i32;
        safe fn mallopt(parameter: i32, value: i32) -> i32;
    }
    // Left alone, both grow with the largest block, and each thread's heap then keeps up to 64 MB beyond any trim.
    mallopt(M_MMAP_THRESHOLD, 2 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
    loop {
        WORK_ENDED.notified().await;
        // So that a burst of requests pays for it once.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub async fn release_after_work() {}
