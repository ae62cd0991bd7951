//! What keys do, and what they must never do.

use super::*;
use crate::failure::Failure;
use crate::protocol::{Action, Decision, Scope};
use crate::provider::Readiness;
use crate::tui::effect::Answer;

impl Bench {
    fn decisions(&self) -> Vec<Decision> {
        let decision = |effect: &Effect| match effect {
            Effect::Call(_, Action::Decide { decision, .. }) => Some(decision.clone()),
            _ => None,
        };
        self.effects.iter().filter_map(decision).collect()
    }

    fn saves(&self) -> usize {
        self.effects.iter().filter(|effect| matches!(effect, Effect::Save(..))).count()
    }
}

#[test]
fn keys_in_flight_and_pastes_decide_nothing_and_enter_denies() {
    let mut bench = Bench::connected();
    bench.ask(approval("a", "rm -rf a"));
    for key in ["y", "esc", "enter", "n", "y"] {
        bench.wait(900).press(key);
    }
    bench.wait(1000).send(Message::Input(Input::Paste("y".into())));
    assert_eq!(bench.decisions(), []);
    assert_eq!(bench.press("enter y").decisions(), [Decision::Deny { message: None }]);
}

#[test]
fn each_question_in_the_queue_needs_its_own_pause() {
    let mut bench = Bench::connected();
    bench.ask(approval("a", "rm -rf a")).ask(approval("b", "rm -rf b")).wait(1000).press("y");
    assert_eq!(bench.event(Event::Answered("a".to_owned().into())).press("y").decisions(), [Decision::Once]);
    assert_eq!(bench.wait(1000).press("s ↓ enter").decisions()[1], Decision::Session(Scope::Program));
}

#[test]
fn keys_for_a_question_that_has_expired_go_nowhere() {
    let mut bench = Bench::connected();
    bench
        .ask(approval("a", "rm -rf a"))
        .wait(1000)
        .press("m")
        .event(Event::Answered("a".to_owned().into()))
        .press("dq");
    assert!(bench.saves() == 0 && !bench.app.has_quit);
}

#[test]
fn all_of_a_long_command_can_be_read() {
    let mut bench = Bench::connected();
    for (count, separator) in [(500, ""), (40, "\n")] {
        let words: Vec<_> = (0..count).map(|word| format!("w{word:03}")).collect();
        bench.ask(approval("a", &words.join(separator))).wait(1000);
        let seen: String = (0..12).map(|_| bench.screen() + &bench.press("↓ ↓ ↓ ↓").screen()).collect();
        assert!(words.iter().all(|word| seen.contains(word)));
        bench.event(Event::Answered("a".to_owned().into()));
    }
}

#[test]
fn only_a_move_of_a_live_session_to_weaker_isolation_is_confirmed() {
    assert_eq!(Bench::connected().press("k d").saves(), 1);
    let mut bench = Bench::connected();
    assert_eq!(bench.run("ls", false, "").press("k d enter").saves(), 0);
    assert_eq!(bench.press("d y").saves(), 1);
    assert_eq!(bench.press("end d").saves(), 2);
}

#[test]
fn scrollback_is_searched_copied_and_holds_still() {
    let mut bench = Bench::connected();
    let output: String = (0..200).map(|line| format!("line-{line}-\n")).collect();
    bench.run("hidden", true, "").run("count", false, &output).press("tab enter ctrl-f LINE-17- enter");
    assert!(bench.run("later", false, "more\n").screen().contains("line-17-"));
    bench.press("y");
    assert!(bench.effects.iter().any(|effect| matches!(effect, Effect::Copy(text) if *text == output)));
    assert!(!bench.press("home").screen().contains("hidden"));
    assert!(bench.press("p home").screen().contains("hidden"));
    assert!(bench.press("esc one enter two enter ↑ ↑").screen().contains("❯ one"));
}

#[test]
fn the_spend_of_the_day_includes_removed_sandboxes() {
    let mut bench = Bench::connected();
    bench.press("2").list(Topic::Sandboxes, json!([])).wait(1000);
    assert!(bench.effects.iter().any(|effect| matches!(effect, Effect::Call(_, Action::Status))));
    assert!(bench.spent(1.5).screen().contains("today ~$1.50"));
}

#[test]
fn no_color_leaves_no_colour() {
    let is_coloured = |bench: &mut Bench| {
        bench.draw(80, 24).content.iter().any(|cell| cell.fg != ratatui::style::Color::Reset)
    };
    let mut bench = Bench::connected();
    assert!(is_coloured(bench.run("ls", false, "\x1b[31mred")));
    bench.app.caller.env.insert("NO_COLOR".into(), "1".into());
    assert!(!is_coloured(&mut bench));
}

#[test]
fn a_click_goes_to_what_is_under_it() {
    use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
    let kind = MouseEventKind::Down(MouseButton::Left);
    let click = |column, row| {
        Message::Input(Input::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }))
    };
    let mut bench = Bench::connected();
    assert_eq!(bench.send(click(5, 5)).app.backends.current().unwrap().name, "sky");
    assert!(bench.send(click(30, 0)).screen().contains("╭ Sandboxes"));
}

#[test]
fn a_proof_offers_only_the_keys_that_work() {
    let hints = |bench: &mut Bench| bench.screen().lines().last().unwrap().trim().to_owned();
    let mut bench = Bench::connected();
    assert_eq!(hints(bench.press("w enter ctrl-s")), "esc back   q cancel");
    assert_eq!((bench.press("enter r").app.trials_begun, bench.saves()), (1, 0));
    bench.send(Message::Reply(Ticket::Trial(1), Err(Failure::new("No such image."))));
    assert_eq!(hints(&mut bench), "r try again   esc back   q cancel");
    bench.press("r").app.trial.as_mut().unwrap().proven = Some("It ran.".into());
    assert_eq!(hints(&mut bench), "enter save   esc back   q cancel");
    assert_eq!((bench.press("enter").app.trials_begun, bench.saves()), (2, 1));
}

#[test]
fn only_a_backend_that_is_not_ready_gets_instructions() {
    for (state, is_told) in [(Readiness::Ready, false), (Readiness::Unavailable, true)] {
        let mut bench = Bench::connected();
        let row = &mut bench.app.backends.rows_mut()[1];
        row.state = Some(state);
        std::sync::Arc::make_mut(&mut row.provider).setup_instructions = vec!["Install it.".into()];
        assert_eq!(bench.press("e").screen().contains("Install it."), is_told);
        assert_eq!(bench.press("esc a mine ctrl-s").screen().contains("Install it."), is_told);
    }
}

#[test]
fn the_wizard_starts_on_the_backend_that_the_flag_means() {
    for name in ["sky", "SKY", "cloud"] {
        let mut bench = Bench::connected();
        bench.app.target.backend = Some(name.into());
        assert_eq!(bench.press("w").app.backends.current().unwrap().name, "sky");
    }
}

#[test]
fn our_own_words_wrap_whole_and_output_wraps_anywhere() {
    let words = "unbreakable ".repeat(12);
    let whole = |bench: &mut Bench| bench.screen().matches("unbreakable").count();
    let refusal = Message::Reply(Ticket::Typed(Target::default()), Err(Failure::new(&words)));
    assert_eq!(whole(Bench::connected().send(refusal)), 12);
    assert!(whole(Bench::connected().run("cat", false, &words)) < 12);
}

#[test]
fn a_line_that_is_erased_later_does_not_linger() {
    let mut bench = Bench::connected();
    assert!(bench.start("make", false).output("spinning").screen().contains("spinning"));
    assert!(!bench.output("\r\x1b[K").screen().contains("spinning"));
}

#[test]
fn a_long_report_keeps_its_end_and_says_what_is_left_out() {
    let text = "line\n".repeat(5010) + "the result";
    let mut bench = Bench::connected();
    bench.send(Message::Code(Answer::Text(Ok(("Ran it".into(), text)))));
    assert!(bench.press("end").screen().contains("the result"));
    let Some(crate::tui::popup::Popup::Reader { lines, .. }) = &bench.app.popup else { panic!("no reader") };
    assert_eq!(lines[2500].to_string(), "… 11 lines not shown here");
}
