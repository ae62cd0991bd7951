//! Hermes's keys under `terminal` and `approvals` that no backend declares, and what becomes of each.

use serde_json::Value;

use crate::config::FieldKind;

pub struct HermesKey {
    pub path: &'static str,
    effect: Effect,
}

enum Effect {
    /// We or the plugin read it.
    Applied,
    /// Hermes acts on it outside any sandbox, so it works as it did.
    HermessOwn,
    Ignored {
        why: &'static str,
        /// The values that ask for what we do anyway.
        agrees: &'static [&'static str],
    },
}

const fn key(path: &'static str, effect: Effect) -> HermesKey {
    HermesKey { path, effect }
}

const fn ignored(path: &'static str, agrees: &'static [&'static str], why: &'static str) -> HermesKey {
    key(path, Effect::Ignored { why, agrees })
}

const NOBODY_THERE: &str = "with nobody there to approve it, a command is denied";
const NO_MODEL: &str = "only people approve commands, never a model";

pub const HERMES_KEYS: &[HermesKey] = &[
    key("terminal.env_type", Effect::Applied),
    key("terminal.sandbox_dir", Effect::Applied),
    key("terminal.temp_dir", Effect::Applied),
    key("terminal.daemon_term_grace_seconds", Effect::HermessOwn),
    key("terminal.font_family", Effect::HermessOwn),
    key("terminal.oneshot_completion_wait_seconds", Effect::HermessOwn),
    ignored("terminal.degraded_mode", &["warn"], "a backend that is down gives status 125 and the reason"),
    ignored("terminal.home_mode", &["auto", "real"], "a run on this machine keeps your real HOME"),
    ignored("terminal.persistent_shell", &["true"], "a session always keeps its directory and variables"),
    ignored("terminal.sudo_password", &[], "sudo is never given a password, so allow the command in sudoers"),
    ignored("terminal.sync_back_max_bytes", &["2147483648"], "nothing is copied back into the Hermes home"),
    key("approvals.destructive_slash_confirm", Effect::HermessOwn),
    key("approvals.mcp_reload_confirm", Effect::HermessOwn),
    ignored("approvals.cron_mode", &["deny"], NOBODY_THERE),
    ignored("approvals.single_query_mode", &["deny"], NOBODY_THERE),
    ignored("approvals.unattended_mode", &["deny"], NOBODY_THERE),
    ignored("approvals.denial_breaker_threshold", &["3"], NO_MODEL),
    ignored("approvals.smart_policy", &[], NO_MODEL),
];

impl HermesKey {
    pub fn at(path: &str) -> Option<&'static Self> {
        HERMES_KEYS.iter().find(|key| key.path == path)
    }

    /// Completes a sentence that starts with the key.
    pub fn note(&self) -> Option<String> {
        match self.effect {
            Effect::Applied => None,
            Effect::HermessOwn => Some("is applied by Hermes itself, not to sandboxes.".into()),
            Effect::Ignored { why, .. } => Some(format!("has no effect in hermes-sandbox: {why}.")),
        }
    }

    /// Whether `value` asks for something that will not happen. `hermes setup` writes out every default.
    pub fn is_thwarted(&self, value: &Value) -> bool {
        let Effect::Ignored { agrees, .. } = self.effect else { return false };
        let means = |agrees: &&str| {
            let kind = if *agrees == "true" { FieldKind::Flag } else { FieldKind::Text };
            kind.check(value) == kind.check(&(*agrees).into())
        };
        !agrees.iter().any(means)
    }
}
