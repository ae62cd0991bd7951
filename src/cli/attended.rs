//! A request that a person at a plain terminal follows.

use serde::de::DeserializeOwned;

use super::print;
use super::prompt::Question;
use super::status::StatusLine;
use crate::client::{Client, Connection, Incoming, Sender, decode};
use crate::failure::Result;
use crate::protocol::{Action, Reply};

/// A request whose notices, progress and questions are dealt with on the terminal.
pub struct Attended {
    connection: Connection,
    status: StatusLine,
    question: Question,
}

impl Attended {
    pub async fn open(client: &Client, action: Action) -> Result<Self> {
        let connection = client.open(action).await?;
        let question = Question::new(client.caller.can_ask, connection.sender());
        Ok(Self { connection, status: StatusLine::default(), question })
    }

    pub fn sender(&self) -> Sender {
        self.connection.sender()
    }

    /// The next output or reply that is not dealt with here. Safe to cancel.
    pub async fn next(&mut self) -> Result<Incoming> {
        loop {
            let incoming = self.question.while_awaiting(self.connection.next()).await?;
            if let Incoming::Reply(Reply::Progress(progress)) = incoming {
                self.status.show(progress);
                continue;
            }
            self.status.clear();
            match incoming {
                Incoming::Reply(Reply::Notice(text)) => print::note(&text),
                Incoming::Reply(Reply::Asking(approval)) => self.question.show(*approval),
                Incoming::Reply(Reply::Answered) => self.question.withdraw(),
                other => return Ok(other),
            }
        }
    }
}

/// As [`Client::call`], and shows its notices.
pub async fn call<T: DeserializeOwned>(client: &Client, action: Action) -> Result<T> {
    Ok(call_for_output(client, action).await?.0)
}

/// As [`call`], and also gives both streams of its output together.
pub async fn call_for_output<T: DeserializeOwned>(client: &Client, action: Action) -> Result<(T, Vec<u8>)> {
    let (mut connection, mut output) = (Attended::open(client, action).await?, Vec::new());
    loop {
        match connection.next().await? {
            Incoming::Output(chunk) => output.extend(chunk.bytes),
            Incoming::Reply(Reply::Done(value)) => return Ok((decode(value)?, output)),
            Incoming::Reply(_) => {}
        }
    }
}
