//! Slurm's programs on this machine, where there is no login node to go through.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use tokio::process::Command;

use crate::config::Env;
use crate::failure::{Result, failure};
use crate::provider_api::{Context, Launch, Process, Sandbox, Transport};
use crate::providers::process;

/// All that Slurm's programs get of the caller's environment, as they export theirs to the job.
const PASSED: [&str; 22] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LC_ALL",
    "TZ",
    "LD_LIBRARY_PATH",
    "MODULEPATH",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SBATCH_ACCOUNT",
    "SBATCH_PARTITION",
    "SBATCH_QOS",
    "SBATCH_RESERVATION",
    "APPTAINER_BIND",
    "APPTAINER_BINDPATH",
    "APPTAINER_CACHEDIR",
    "APPTAINER_CONFIGDIR",
    "APPTAINER_TMPDIR",
    "APPTAINER_USERNS",
];

const CHOOSING_A_CLUSTER: [&str; 2] = ["SLURM_CONF", "SLURM_CONF_SERVER"];
const USUAL_CONFIGS: [&str; 3] =
    ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf"];

pub struct ThisMachine;

impl ThisMachine {
    pub fn sbatch(env: &Env) -> Result<PathBuf> {
        process::find_program("sbatch", env).ok_or_else(|| {
            failure!(
                NeedsSetup,
                "sbatch is not on PATH. Set slurm_host to a login node, or load Slurm's module."
            )
        })
    }

    /// False for a distribution's package that nobody has set up. Another build may keep its config anywhere.
    pub fn has_cluster(sbatch: &Path, env: &Env) -> bool {
        !["/usr/bin", "/bin"].iter().any(|folder| sbatch.starts_with(folder))
            || CHOOSING_A_CLUSTER.iter().any(|name| env.contains_key(*name))
            || USUAL_CONFIGS.iter().any(|config| Path::new(config).exists())
    }

    pub fn endpoint(env: &Env) -> String {
        let chosen = CHOOSING_A_CLUSTER.iter().find_map(|name| env.get(*name));
        chosen.map_or_else(|| "this machine's cluster".into(), |config| format!("the cluster of {config}"))
    }
}

#[async_trait]
impl Sandbox for ThisMachine {
    fn transport(&self) -> Transport {
        Transport::Stream
    }

    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        let (program, arguments) =
            launch.argv.split_first().ok_or_else(|| failure!("There is no command to run."))?;
        let passed = context.settings.env().iter().filter(|(name, _)| PASSED.contains(&name.as_str()));
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(passed);
        command.current_dir(
            context
                .settings
                .env()
                .get("HOME")
                .filter(|home| Path::new(home).is_dir())
                .map_or("/", String::as_str),
        );
        process::start_on_pipes(command, &launch)
    }
}
