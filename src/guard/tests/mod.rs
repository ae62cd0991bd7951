//! Every command in these tests is text for the guard. None is run.

mod examples;

use super::{Judgement, Place, Policy, PolicySettings, Subject, Verdict};

fn settings() -> PolicySettings {
    let protected = ["/home/dev/.hermes", "/srv/hermes", "/home/dev/.local/state/hermes-sandbox"];
    PolicySettings { protected: protected.map(Into::into).into(), ..PolicySettings::default() }
}

fn host() -> Place<'static> {
    Place::host("/home/dev/app", "/home/dev")
}

fn judge_with(settings: PolicySettings, place: &Place, command: &str) -> Judgement {
    Policy::new(settings).unwrap().judge(Subject::Script(command), place, &[])
}

fn judge(command: &str) -> Judgement {
    judge_with(settings(), &host(), command)
}

fn labelled(lines: &str) -> Vec<(String, Verdict, String)> {
    #[derive(serde::Deserialize)]
    struct Case {
        command: String,
        expect: Verdict,
        category: String,
    }
    let cases = lines.lines().map(|line| serde_json::from_str::<Case>(line).unwrap());
    cases.map(|case| (case.command, case.expect, case.category)).collect()
}

fn cases() -> Vec<(String, Verdict, String)> {
    labelled(include_str!("../../../tests/fixtures/guard/cases.jsonl"))
}
