//! Starts a warden and has it build a jail, or says why this machine will not have one.

use std::path::{Path, PathBuf};
use std::process::Command;

use futures_util::future::OptionFuture;

use super::view::system;
use super::warden::{LAUNCHER, Limits, Means, Order, Warden};
use super::{apparmor, limits};
use crate::config::Settings;
use crate::failure::{Failure, OrFail, Result, failure};
use crate::provider_api::Descriptors;

/// With the system's files, as some systems refuse only that step. Gives the cgroups that hold its limits too.
pub async fn build(means: Means, limits: Limits) -> Result<(Warden, Vec<PathBuf>)> {
    if means == Means::Seatbelt && !Path::new(LAUNCHER).exists() {
        return Err(refusal(means, &format!("this system lacks {LAUNCHER}")));
    }
    let installed = apparmor::installed_copy().filter(|_| means == Means::Namespaces).map(Command::new);
    let mut cause = String::new();
    for program in
        installed.into_iter().chain([crate::helper::this_program().or_fail("find our own program")?])
    {
        let warden = Warden::start(program).or_fail("start the jail")?;
        let built = async {
            let cgroups = warden.ask(&Order::Build(means, limits), Vec::new()).await?;
            warden.ask(&Order::Arrange(system::LAYOUT.clone()), Vec::new()).await.map(|_| cgroups)
        };
        match built.await {
            Ok(cgroups) => return Ok((warden, cgroups)),
            Err(said) => cause = said,
        }
    }
    Err(refusal(means, &cause))
}

/// Gives its limits in words, and those of its network if `with_network`.
pub async fn try_out(
    means: Means,
    settings: &Settings,
    with_network: bool,
) -> Result<(String, Option<String>)> {
    let wanted = limits::wanted(settings)?;
    let (warden, cgroups) = build(means, wanted).await?;
    let limits = limits::describe(means, wanted, &cgroups);
    let capturing = OptionFuture::from(with_network.then(|| warden.lend(Descriptors::Capture)));
    let network = capturing.await.map(|captured| match captured {
        Ok(_) => "every connection is captured".into(),
        Err(cause) => {
            format!("only programs that honour HTTPS_PROXY have one, for want of nftables with NAT ({cause})")
        }
    });
    warden.end().await;
    Ok((limits, network))
}

/// The jail is the default, so this may be the first thing that a new user reads.
fn refusal(means: Means, cause: &str) -> Failure {
    let why = match means {
        Means::Namespaces if apparmor::is_in_the_way() => format!(
            "Ubuntu's AppArmor keeps the jail from using a user namespace. One step allows it, for this program \
             alone: `{}`. Without sudo, choose",
            apparmor::step()
        ),
        Means::Namespaces => format!(
            "The jail needs user namespaces and Linux 5.12, and most containers refuse those ({cause}). Choose"
        ),
        _ => format!("The jail cannot be built here: {cause}. Choose"),
    };
    let reduced = if means == Means::Namespaces { " `reduced_jail` (protects less)," } else { "" };
    failure!(
        Unavailable,
        "{why}{reduced} `docker`, `local` (no isolation) or another backend, with `hermes-sandbox config set \
         sandbox NAME`."
    )
}
