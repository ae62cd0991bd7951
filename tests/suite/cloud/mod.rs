//! The cloud backends, each against a stand-in that its vendor's own SDK also drives.

/// One test for each scenario: those for every vendor, with `and extras` the rest too,
/// or those named after a colon.
macro_rules! scenarios {
    ($vendor:ident) => {
        scenarios!($vendor:
            the_official_sdk_drives_the_stand_in,
            passes_the_behaviour_suite,
            a_rejected_key_says_how_to_mend_it,
            an_unknown_image_is_named,
            an_exhausted_quota_is_not_retried,
            hermes_stock_settings_fit_the_smallest_plan,
            throttling_is_waited_out,
            a_long_throttle_that_names_no_pause_is_waited_out,
            a_create_that_meets_an_outage_is_sent_again,
            input_reaches_a_run_beside_another,
            a_lost_reply_repeats_neither_a_create_nor_a_run,
            a_cut_stream_never_passes_for_whole_output,
            leftovers_are_found_on_every_page,
            files_outlive_a_stop,
            a_project_is_mirrored_and_refilled_after_an_expiry,
            a_crash_leaves_a_sandbox_that_expires,
            an_expired_sandbox_is_reported_and_replaced,
            secrets_reach_no_argument_list_or_file
        );
    };
    ($vendor:ident and extras) => {
        scenarios!($vendor);
        scenarios!($vendor:
            an_idle_sandbox_sleeps_once_its_jobs_end,
            work_outlasts_the_first_expiry,
            a_sandbox_can_be_offline,
            only_the_listed_hosts_are_allowed,
            a_changed_list_holds_from_the_next_run,
            a_failed_change_of_the_list_runs_nothing,
            a_list_for_a_sandbox_that_has_expired_waits_for_its_waking,
            what_cannot_be_enforced_is_refused,
            only_a_new_sandbox_loses_or_gains_the_network
        );
    };
    ($vendor:ident: $($scenario:ident),+ $(,)?) => {
        $(
            #[test]
            #[ignore = "needs the cloud rig: run tests/run"]
            fn $scenario() {
                crate::cloud::scenarios::$scenario(&$vendor);
            }
        )+
    };
}

mod daytona;
mod e2b;
mod managed_modal;
mod modal;
mod network;
pub mod scenarios;
pub mod standin;
mod vercel;

pub use standin::{Cloud, Vendor};
