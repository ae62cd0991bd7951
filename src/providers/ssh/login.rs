//! Authentication: certificates and keys, from the agent or from files, then the password.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use russh::MethodKind;
use russh::client::{AuthResult, KeyboardInteractiveAuthResponse as Exchange};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Certificate, HashAlg, PrivateKey, PrivateKeyWithHashAlg};
use secrecy::{ExposeSecret, SecretString};
use tokio::net::UnixStream;

use super::algorithms::signing_hash;
use super::host::SshHost;
use super::link::Session;
use super::{JUMP_PASSWORD, PASSPHRASE, PASSWORD, unsupported};
use crate::failure::{Failure, Result, bail, failure};

const DEFAULT_KEYS: [&str; 3] = ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"];
/// An agent may be waiting for a person to confirm, or to touch a key.
const STEP_LIMIT: Duration = Duration::from_secs(60);

type Agent = AgentClient<UnixStream>;

#[allow(clippy::large_enum_variant, reason = "there are a few of them, for the length of one login")]
enum Credential {
    /// The agent signs for `held`.
    Agent {
        held: AgentIdentity,
        certificate: Option<Certificate>,
    },
    File {
        path: PathBuf,
        certificate: Option<Certificate>,
    },
    Prompted(SecretString),
    Password(SecretString),
}

impl Credential {
    /// Its method, and the option of OpenSSH that turns that method off.
    fn method(&self) -> (MethodKind, &'static str) {
        match self {
            Self::Agent { .. } | Self::File { .. } => (MethodKind::PublicKey, "pubkeyauthentication"),
            Self::Prompted(_) => (MethodKind::KeyboardInteractive, "kbdinteractiveauthentication"),
            Self::Password(_) => (MethodKind::Password, "passwordauthentication"),
        }
    }

    fn label(&self) -> String {
        match self {
            Self::Agent { .. } => "a key in the agent".into(),
            Self::File { path, .. } => path.display().to_string(),
            Self::Prompted(_) | Self::Password(_) => "the password".into(),
        }
    }
}

/// Returns the credential's name.
pub async fn log_in(session: &mut Session, host: &SshHost) -> Result<String> {
    let lost = || failure!(Unavailable, "{} hung up or went silent during the login.", host.label());
    let greeting = tokio::time::timeout(host.timeout(), session.authenticate_none(&host.user)).await;
    let mut wanted = match greeting.ok().and_then(Result::ok).ok_or_else(lost)? {
        AuthResult::Success => return Ok("no credential".into()),
        AuthResult::Failure { remaining_methods, .. } if remaining_methods.is_empty() => return Err(lost()),
        AuthResult::Failure { remaining_methods, .. } => remaining_methods,
    };
    let agent = tokio::time::timeout(host.timeout(), open_agent(session, host)).await.ok().flatten();
    let (mut agent, held) = agent.unzip();
    let mut untried = credentials(host, held.unwrap_or_default())?;
    let (mut notes, offered) = (Vec::new(), wanted.clone());
    while let Some(index) = untried.iter().position(|credential| wanted.contains(&credential.method().0)) {
        let credential = untried.remove(index);
        let label = credential.label();
        let attempt = offer(session, host, agent.as_mut(), credential);
        let note = match tokio::time::timeout(STEP_LIMIT, attempt).await.map_err(|_| lost())? {
            Ok(AuthResult::Success) => return Ok(label),
            Ok(AuthResult::Failure { remaining_methods, partial_success }) => {
                wanted = remaining_methods;
                format!("{label} was {}", if partial_success { "not enough" } else { "refused" })
            }
            Err(failure) => failure.message,
        };
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    if notes.is_empty() {
        notes.push("there is no credential that it takes".into());
    }
    let certificates = host.options.all("certificatefile").map(|name| host.path(name));
    let unread = certificates.filter(|path| russh::keys::load_openssh_certificate(path).is_err());
    notes.extend(unread.map(|path| format!("the CertificateFile {} cannot be read", path.display())));
    let methods: Vec<&str> = offered.iter().map(Into::into).collect();
    let key_advice = if host.is_jump { "an IdentityFile" } else { "ssh_user and ssh_key" };
    Err(failure!(
        NeedsSetup,
        "Could not log in to {}: {}. It takes {}. Check {key_advice}, your agent, or {} in .env.{}",
        host.label(),
        notes.join("; "),
        methods.join(", "),
        password_variable(host)?,
        unsupported::for_login(&host.options, &methods)
    ))
}

fn password_variable(host: &SshHost) -> Result<String> {
    if host.is_jump {
        return Ok(JUMP_PASSWORD.into());
    }
    Ok(host.settings.text("ssh_password_from")?.unwrap_or_else(|| PASSWORD.into()))
}

async fn open_agent(session: &Session, host: &SshHost) -> Option<(Agent, Vec<AgentIdentity>)> {
    let env = host.settings.env();
    let socket = match host.options.all("identityagent").next().unwrap_or("SSH_AUTH_SOCK") {
        "none" => return None,
        name @ "SSH_AUTH_SOCK" => env.get(name)?.into(),
        name if name.starts_with('$') && !name.starts_with("${") => {
            env.get(name.trim_start_matches('$'))?.into()
        }
        path => host.path(path),
    };
    let mut agent = Agent::connect_uds(socket).await.ok()?;
    if let Some(binding) = session.agent_session_binding() {
        // Only keys that are tied to a destination need this, and other agents refuse it.
        let _ = agent.bind_session(binding, false).await;
    }
    let held = agent.request_identities().await.ok()?;
    Some((agent, held))
}

/// Named keys come before the agent's others, as a server hangs up after a few refusals.
fn credentials(host: &SshHost, mut held: Vec<AgentIdentity>) -> Result<Vec<Credential>> {
    let options = &host.options;
    let mut named: Vec<_> = options.all("identityfile").collect();
    if named.is_empty() {
        named.extend(DEFAULT_KEYS);
    }
    let own_key = if host.is_jump { None } else { SshHost::own_key(&host.settings)? };
    let files: Vec<_> = own_key.into_iter().chain(named.iter().map(|name| host.path(name))).collect();
    let certificates: Vec<_> = (options.all("certificatefile").map(|name| host.path(name)))
        .chain(files.iter().map(|path| with_suffix(path, "-cert.pub")))
        .filter_map(|path| russh::keys::load_openssh_certificate(path).ok())
        .collect();
    let forms = |key: Option<&KeyData>| -> Vec<_> {
        let own = certificates.iter().filter(|certificate| Some(certificate.public_key()) == key);
        own.cloned().map(Some).chain([None]).collect()
    };
    let from_agent = |held: AgentIdentity| -> Vec<_> {
        let certificates = match &held {
            AgentIdentity::Certificate { certificate, .. } => vec![Some(certificate.clone())],
            AgentIdentity::PublicKey { key, .. } => forms(Some(key.key_data())),
        };
        certificates
            .into_iter()
            .map(|certificate| Credential::Agent { held: held.clone(), certificate })
            .collect()
    };

    let mut credentials = Vec::new();
    for (index, path) in files.iter().enumerate().filter(|(index, path)| !files[..*index].contains(path)) {
        let key = public_half(path);
        let is_same = |held: &mut AgentIdentity| Some(held.public_key().key_data()) == key.as_ref();
        let in_agent: Vec<_> = held.extract_if(.., is_same).flat_map(from_agent).collect();
        let is_own_key = index == 0 && files.len() > named.len();
        if in_agent.is_empty() && (is_own_key || path.exists()) {
            let forms = forms(key.as_ref()).into_iter();
            credentials.extend(forms.map(|certificate| Credential::File { path: path.clone(), certificate }));
        }
        credentials.extend(in_agent);
    }
    if options.flag("identitiesonly") != Some(true) {
        credentials.extend(held.into_iter().flat_map(from_agent));
    }
    if let Some(password) = host.settings.secret(&password_variable(host)?) {
        credentials.extend([Credential::Password(password.clone()), Credential::Prompted(password)]);
    }
    let rank = |credential: &Credential| {
        let (method, switch) = credential.method();
        let place = |list: &str| list.split(',').position(|name| name == <&str>::from(&method));
        let rank = options.text("preferredauthentications").map_or(Some(0), place);
        rank.filter(|_| options.flag(switch) != Some(false))
    };
    credentials.retain(|credential| rank(credential).is_some());
    credentials.sort_by_key(rank);
    Ok(credentials)
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Needs no passphrase. The file may itself be a public key, which picks one of the agent's.
fn public_half(path: &Path) -> Option<KeyData> {
    let private = PrivateKey::from_openssh(fs::read(path).unwrap_or_default());
    let public = private.map(|key| key.public_key().clone()).ok().or_else(|| {
        [&with_suffix(path, ".pub"), path]
            .into_iter()
            .find_map(|path| russh::keys::load_public_key(path).ok())
    });
    Some(public?.key_data().clone())
}

/// A failure is a clause about this credential alone.
async fn offer(
    session: &mut Session,
    host: &SshHost,
    agent: Option<&mut Agent>,
    credential: Credential,
) -> Result<AuthResult> {
    let user = host.user.clone();
    let answer = match credential {
        Credential::Agent { held, certificate } => {
            let key = held.public_key().into_owned();
            let hash = signing_hash(session, &host.options, key.key_data(), certificate.is_some()).await?;
            let mut signer = Signer { agent: agent.ok_or_else(|| failure!("the agent has gone"))?, held };
            let answer = match certificate {
                Some(certificate) => {
                    session.authenticate_certificate_with(user, certificate, hash, &mut signer).await
                }
                None => session.authenticate_publickey_with(user, key, hash, &mut signer).await,
            };
            return answer.map_err(|_| failure!("the agent would not sign"));
        }
        Credential::File { path, certificate } => {
            let passphrase = host.settings.secret(PASSPHRASE);
            let key = tokio::task::spawn_blocking(move || unlock(&path, passphrase.as_ref())).await;
            let key = key.map_err(|_| failure!("a key could not be read"))??;
            let public = key.public_key().key_data();
            let hash = signing_hash(session, &host.options, public, certificate.is_some()).await?;
            let key = PrivateKeyWithHashAlg::new(Arc::new(key), hash);
            match certificate {
                Some(certificate) => session.authenticate_openssh_cert(user, key, certificate).await,
                None => session.authenticate_publickey(user, key).await,
            }
        }
        Credential::Password(password) => session.authenticate_password(user, password.expose_secret()).await,
        Credential::Prompted(password) => return answer_prompts(session, user, password).await,
    };
    answer.map_err(hung_up)
}

fn hung_up(_: russh::Error) -> Failure {
    failure!("the host hung up")
}

fn unlock(path: &Path, passphrase: Option<&SecretString>) -> Result<PrivateKey> {
    let failed = |why: String| failure!("{} {why}", path.display());
    let text = SecretString::from(
        fs::read_to_string(path).map_err(|error| failed(format!("cannot be read ({error})")))?,
    );
    let text = text.expose_secret();
    russh::keys::decode_secret_key(text, None).or_else(|error| {
        let is_locked = matches!(error, russh::keys::Error::KeyIsEncrypted) || text.contains("ENCRYPTED");
        match passphrase {
            _ if !is_locked => Err(failed("is not a private key that can be used without an agent".into())),
            None => Err(failed(format!("needs its passphrase in {PASSPHRASE}, or `ssh-add`"))),
            Some(passphrase) => russh::keys::decode_secret_key(text, Some(passphrase.expose_secret()))
                .map_err(|_| failed(format!("does not open with {PASSPHRASE}"))),
        }
    })
}

/// The password answers one hidden prompt. Nobody is there to answer a second.
async fn answer_prompts(session: &mut Session, user: String, password: SecretString) -> Result<AuthResult> {
    let (mut password, mut unanswered) = (Some(password), None);
    let mut exchange = session.authenticate_keyboard_interactive_start(user, None).await;
    loop {
        let prompts = match (exchange.map_err(hung_up)?, &unanswered) {
            (Exchange::Success, _) => return Ok(AuthResult::Success),
            (Exchange::InfoRequest { prompts, .. }, _) => prompts,
            (_, Some(prompt)) => {
                bail!("it asks {prompt:?}, which needs a person");
            }
            (Exchange::Failure { remaining_methods, partial_success }, None) => {
                return Ok(AuthResult::Failure { remaining_methods, partial_success });
            }
        };
        let mut answers = Vec::new();
        for prompt in prompts {
            let answer = password.take_if(|_| !prompt.echo);
            if answer.is_none() {
                unanswered = Some(prompt.prompt);
            }
            answers.push(answer.map(|answer| answer.expose_secret().into()).unwrap_or_default());
        }
        exchange = session.authenticate_keyboard_interactive_respond(answers).await;
    }
}

/// Lets a certificate in a file be used with a key that only the agent holds.
struct Signer<'a> {
    agent: &'a mut Agent,
    held: AgentIdentity,
}

impl russh::Signer for Signer<'_> {
    type Error = russh::AgentAuthError;

    async fn auth_sign(
        &mut self,
        _: &AgentIdentity,
        hash: Option<HashAlg>,
        data: Vec<u8>,
    ) -> Result<Vec<u8>, Self::Error> {
        Ok(self.agent.sign_request(&self.held, hash, data).await?)
    }
}
