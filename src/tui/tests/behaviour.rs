//! What keys do, and what they must never do.

use super::*;
use crate::protocol::{Action, Decision, Scope};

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
