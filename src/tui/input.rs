//! Where a key, a paste or a click goes. The topmost layer takes them all.

use crossterm::event::{Event, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::App;
use super::effect::{CodeTask, Effect, Topic};
use super::keys::{self, Action, Keys, Pane, TABS};
use super::popup::Popup;
use super::widgets::{Cursor, Form, type_into};
use crate::protocol::Caller;

impl App {
    /// The keys that work right now, strongest first.
    pub fn active_keys(&self) -> Vec<&'static Keys> {
        if self.approvals.current().is_some() {
            return self.approvals.keys(self.now);
        }
        if let Some(keys) = self.popup.as_ref().map(Popup::keys).or(self.wizard.as_ref().map(|it| it.keys()))
        {
            return keys;
        }
        let own = match self.focus {
            _ if self.is_filtering() => return vec![&keys::FILTERING],
            Pane::Session if self.prompt.bottom.is_none() => {
                return vec![&keys::PROMPT, &keys::ALARM_WHILE_TYPING];
            }
            Pane::Session => &keys::SCROLLBACK,
            Pane::Backends => &keys::BACKENDS,
            Pane::Sessions => &keys::SESSIONS,
            Pane::Sandboxes => &keys::SANDBOXES,
            Pane::Log => &keys::LOG,
            Pane::Grants => &keys::GRANTS,
            Pane::Code => &keys::CODE,
            Pane::Changes | Pane::ChangedFiles | Pane::Diff => &keys::CHANGES,
        };
        vec![own, &keys::MOVING, &keys::GLOBAL, &keys::ALARM, &keys::ALARM_WHILE_TYPING]
    }

    /// Whether the hint bar should offer it.
    pub fn can(&self, action: Action) -> bool {
        if self.approvals.current().is_some() || self.popup.is_some() {
            return true;
        }
        if let Some(wizard) = &self.wizard {
            return self.wizard_can(wizard, action);
        }
        match (self.focus, action) {
            (_, Action::Inspect(_)) => {
                self.sessions.current().is_some_and(|it| it.transcript.change_at(u64::MAX).is_some())
            }
            _ if self.is_on_changes() => self.can_on_changes(action),
            (_, Action::Interrupt) => {
                self.sessions.current().is_some_and(|it| it.transcript.running().is_some())
            }
            (Pane::Sessions | Pane::Session, Action::Plumbing) => {
                self.sessions.current().is_some_and(|session| session.transcript.plumbing > 0)
            }
            (Pane::Backends, Action::Remove) => self.backends.current().is_some_and(|row| self.is_named(row)),
            (Pane::Sandboxes, Action::Shell | Action::Stop | Action::Remove) => {
                self.sandboxes.current().is_some()
            }
            (Pane::Code, Action::Open | Action::Run { .. }) => self.artifacts.current().is_some(),
            (Pane::Grants, Action::Open | Action::Remove | Action::RemoveAll) => {
                self.grants.current().is_some()
            }
            _ => true,
        }
    }

    pub fn on_input(&mut self, event: &Event) {
        let action = match event {
            Event::FocusGained | Event::FocusLost => {
                self.is_watched = *event == Event::FocusGained;
                return;
            }
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                keys::action_for(&self.active_keys(), *key)
            }
            Event::Paste(_) => None,
            Event::Mouse(mouse) => match self.mouse_action(*mouse) {
                None => return,
                action => action,
            },
            _ => return,
        };
        if self.drawn.is_cramped && self.approvals.current().is_some() {
            // The window is too small to show the question.
            self.approvals.hold_keys(self.now);
        }
        if self.approvals.swallows_key(self.now) {
            return;
        }
        // The offer was not on screen.
        let action = action.filter(|action| *action != Action::TakeOffer || self.toast.is_none());
        self.toast = None;
        match action {
            Some(action) => self.act(action),
            None => self.type_in(event),
        }
    }

    fn mouse_action(&self, mouse: MouseEvent) -> Option<Action> {
        let place = Position::new(mouse.column, mouse.row);
        let under =
            self.drawn.clicks.iter().rev().find(|(area, _)| area.contains(place)).map(|click| click.1);
        let is_over_output = matches!(under, Some(Action::Focus(Pane::Session) | Action::Inspect(_)));
        match mouse.kind {
            MouseEventKind::Down(MouseButton::Left) => under,
            MouseEventKind::ScrollUp if is_over_output => Some(Action::Wheel(-3)),
            MouseEventKind::ScrollDown if is_over_output => Some(Action::Wheel(3)),
            MouseEventKind::ScrollUp => Some(Action::Up),
            MouseEventKind::ScrollDown => Some(Action::Down),
            _ => None,
        }
    }

    fn type_in(&mut self, event: &Event) {
        if self.approvals.current().is_some() {
            return self.approvals.type_in(event);
        }
        if self.popup.is_some() || self.wizard.is_some() {
            if self.form().is_some_and(|(form, _)| form.type_in(event)) {
                // The test result was for the old values.
                self.end_trial();
            }
        } else if self.is_filtering() {
            if type_into(&mut self.cursor().0.filter, event) {
                self.on_filter_changed();
            }
        } else if self.focus == Pane::Session && self.prompt.bottom.is_none() {
            type_into(&mut self.prompt.input, event);
        }
    }

    /// The form on top, if there is one.
    fn form(&mut self) -> Option<(&mut Form, &Caller)> {
        let in_wizard = self.wizard.as_mut().and_then(|wizard| wizard.form());
        Some((self.popup.as_mut().map_or(in_wizard, Popup::form)?, &self.caller))
    }

    fn act(&mut self, action: Action) {
        if action == Action::Complete {
            let has_completed = self.form().is_some_and(|(form, caller)| form.complete(caller));
            return if has_completed { self.end_trial() } else { self.act(Action::Down) };
        }
        if self.approvals.current().is_some() {
            let effect = self.approvals.act(action, self.drawn.scroll_limit);
            return self.effects.extend(effect);
        }
        if let Some(popup) = self.popup.take() {
            return self.act_in_popup(popup, action);
        }
        if self.wizard.is_some() {
            return self.act_in_wizard(action);
        }
        match action {
            Action::Focus(pane) | Action::Pick(pane, _) => self.set_focus(pane),
            Action::Wheel(_) => self.set_focus(Pane::Session),
            _ => {}
        }
        if self.focus == Pane::Backends && (action.moved(0).is_some() || matches!(action, Action::Pick(..))) {
            self.browsed_at = Some(self.now);
        }
        let panes =
            TABS.iter().map(|tab| tab.1).find(|panes| panes.contains(&self.focus)).unwrap_or_default();
        let after = |steps| panes.iter().cycle().skip_while(|pane| **pane != self.focus).nth(steps).copied();
        let (next, previous) = (after(1), after(panes.len().saturating_sub(1)));
        let is_list = !matches!(self.focus, Pane::Session | Pane::Diff);
        let (is_diff, is_home) = (self.focus == Pane::Diff, self.focus == Pane::Backends);
        let is_last_level = is_list && self.focus != Pane::ChangedFiles;
        let (cursor, count) = self.cursor();
        match action {
            Action::Quit => self.has_quit = true,
            Action::Help => self.popup = Some(Popup::help(&self.active_keys())),
            Action::Wizard => self.open_wizard(false),
            Action::Refresh => {
                self.refresh();
                self.fetches.want(&[Topic::SandboxStates]);
            }
            Action::Plumbing => {
                self.shows_plumbing = !self.shows_plumbing;
                self.fetches.want(&[Topic::Log]);
            }
            Action::NextPane => self.set_focus(next.unwrap_or(self.focus)),
            Action::PreviousPane => self.set_focus(previous.unwrap_or(self.focus)),
            Action::Filter if is_diff => {}
            Action::Filter => cursor.is_filtering = true,
            Action::Open if cursor.is_filtering => cursor.is_filtering = false,
            Action::Back if cursor.is_filtering || (is_list && !cursor.filter.value().is_empty()) => {
                *cursor = Cursor::default();
                self.on_filter_changed();
            }
            Action::UndoLoss => self.undo_loss(),
            Action::TakeOffer => self.take_offer(),
            Action::Inspect(entry) => self.inspect(entry),
            Action::Back if is_home => (self.changes.alarm, self.offer) = (None, None),
            Action::Back if is_last_level => self.set_focus(Pane::Backends),
            _ if is_list && cursor.step(action, count) => {}
            _ => match self.focus {
                Pane::Backends => self.act_on_backend(action),
                Pane::Sessions => self.act_on_session(action),
                Pane::Session => self.act_in_session(action),
                Pane::Sandboxes => self.act_on_sandbox(action),
                Pane::Log => self.act_on_log(action),
                Pane::Grants => self.act_on_grant(action),
                Pane::Code => self.act_on_code(action),
                Pane::Changes | Pane::ChangedFiles | Pane::Diff => self.act_on_changes(action),
            },
        }
    }

    pub fn set_focus(&mut self, pane: Pane) {
        if pane == self.focus {
            return;
        }
        self.cursor().0.is_filtering = false;
        self.prompt.follow();
        let was_on_changes = self.is_on_changes();
        (self.focus, self.browsed_at) = (pane, None);
        if self.is_on_changes() && !was_on_changes {
            self.arrive_at_changes();
        }
        if pane == Pane::Code {
            self.effects.push(Effect::Code(CodeTask::List));
        }
        if pane == Pane::Session && self.sessions.current().is_none() {
            self.open_own_session();
        }
    }

    fn on_filter_changed(&mut self) {
        self.cursor().0.selected = 0;
        match self.focus {
            Pane::Log => self.fetches.want(&[Topic::Log]),
            Pane::Session => self.find(None),
            _ => {}
        }
    }

    fn is_filtering(&self) -> bool {
        let lists = [&self.backends.cursor, &self.sessions.cursor, &self.sandboxes.cursor, &self.log.cursor];
        lists
            .into_iter()
            .chain([&self.grants.cursor, &self.artifacts.cursor, &self.prompt.search])
            .chain([&self.changes.list.cursor, &self.changes.files.cursor])
            .any(|cursor| cursor.is_filtering)
    }

    /// The focused pane's cursor, and how many rows it moves over.
    fn cursor(&mut self) -> (&mut Cursor, usize) {
        match self.focus {
            Pane::Backends => self.backends.cursor_and_count(),
            Pane::Sessions => self.sessions.cursor_and_count(),
            Pane::Session => (&mut self.prompt.search, 0),
            Pane::Sandboxes => self.sandboxes.cursor_and_count(),
            Pane::Log => self.log.cursor_and_count(),
            Pane::Grants => self.grants.cursor_and_count(),
            Pane::Code => self.artifacts.cursor_and_count(),
            Pane::Changes => self.changes.list.cursor_and_count(),
            Pane::ChangedFiles | Pane::Diff => self.changes.files.cursor_and_count(),
        }
    }
}
