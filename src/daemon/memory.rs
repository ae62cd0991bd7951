//! Gives back the memory that a large request took. Glibc would keep it for as long as the daemon lives.

use std::time::Duration;

use tokio::sync::Notify;

/// So that a burst of requests pays for it once.
const PAUSE: Duration = Duration::from_secs(2);

static REQUEST_ENDED: Notify = Notify::const_new();

pub fn note_request_ended() {
    REQUEST_ENDED.notify_one();
}

pub async fn release_after_requests() {
    loop {
        REQUEST_ENDED.notified().await;
        tokio::time::sleep(PAUSE).await;
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        {
            #[allow(unsafe_code, reason = "the standard library has no way to ask for this")]
            unsafe extern "C" {
                safe fn malloc_trim(kept: usize) -> i32;
            }
            malloc_trim(0);
        }
    }
}
