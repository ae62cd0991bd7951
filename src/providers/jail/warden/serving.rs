//! The warden's own end: it carries out orders until there are no more. It never starts a thread.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};

use super::orders::{Answer, Limits, Means, Order};
use super::seatbelt::Seatbelt;
use super::walls::{Walls, during};
use crate::helper::channel::WithDescriptors;
use crate::helper::{frame, send};

pub fn serve() -> io::Result<()> {
    // A command must not reach the terminal of whoever started us.
    rustix::process::setsid()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut orders, mut walls) = (WithDescriptors(&socket, Vec::new()), None);
    while let Some((_, payload)) = frame::read(&mut orders)? {
        let mut descriptors = std::mem::take(&mut orders.1);
        let done = carry_out(frame::decode(&payload)?, &mut descriptors, &mut walls);
        send(&socket, &Answer::from(done.map_err(|error| error.to_string())), &descriptors)?;
        drop(descriptors);
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        walls.iter_mut().try_for_each(|walls| walls.wait_for(socket.as_fd()))?;
    }
    Ok(())
}

/// It takes the `descriptors` that came with the order, and leaves there those that go with the answer.
fn carry_out(
    order: Order,
    descriptors: &mut Vec<OwnedFd>,
    walls: &mut Option<Box<dyn Walls>>,
) -> io::Result<Vec<PathBuf>> {
    match (order, walls) {
        (Order::Build(means, limits), walls @ None) => {
            let (built, cgroups) = build(means, limits)?;
            *walls = Some(built);
            Ok(cgroups)
        }
        (Order::Arrange(layout), Some(walls)) => walls.arrange(layout),
        (Order::Refresh, Some(walls)) => walls.refresh().map(|()| Vec::new()),
        (Order::Lend(wanted), Some(walls)) => {
            *descriptors = walls.descriptors(wanted)?;
            Ok(Vec::new())
        }
        (Order::StartHelper { arguments, env }, Some(walls)) => {
            let [stdin, stdout, stderr] = std::mem::take(descriptors).try_into().map_err(|_| Errno::MFILE)?;
            let mut helper = walls.helper()?;
            helper
                .args(arguments)
                .env_clear()
                .envs(env)
                .current_dir("/")
                .stdin(stdin)
                .stdout(stdout)
                .stderr(stderr);
            helper.spawn().map(|_| Vec::new()).map_err(during("start the helper"))
        }
        _ => Err(io::Error::other("an order came out of turn")),
    }
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables, reason = "only Linux has cgroups"))]
fn build(means: Means, limits: Limits) -> io::Result<(Box<dyn Walls>, Vec<PathBuf>)> {
    match means {
        #[cfg(target_os = "linux")]
        Means::Namespaces | Means::Landlock => super::linux::build(means, limits),
        _ => Ok((Box::new(Seatbelt::default()), Vec::new())),
    }
}
