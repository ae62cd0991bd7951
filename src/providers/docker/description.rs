//! What the Docker provider says about itself, and its settings.

use crate::config::{Field, FieldKind};
use crate::provider_api::{Abilities, Description, Isolation};

pub fn describe() -> Description {
    Description {
        name: "docker".into(),
        aliases: vec!["podman".into()],
        title: "Docker".into(),
        best_for: "everyday work, kept apart from your files".into(),
        recommendation: 90,
        setup_instructions: vec![
            "Install Docker (https://docs.docker.com/get-docker/) and start it.".into(),
            "Or start Podman's socket: systemctl --user enable --now podman.socket".into(),
        ],
        isolation: Isolation::Container,
        is_container: true,
        skip_container_guards: true,
        cache_path_base: Some("~/.hermes".into()),
        session_isolated_when_nonpersistent: true,
        abilities: Abilities { streaming: true, pty: true, project: true },
        fields: fields(),
        typical_latency_ms: Some(8.0),
        cost: "free".into(),
        persistence: "per container".into(),
        ..Description::default()
    }
}

fn fields() -> Vec<Field> {
    use FieldKind::{Flag, List, Map, Text};
    let common = |key: &str| crate::config::common_fields().iter().find(|field| field.key == key).cloned();
    let image =
        Field::new("docker_image", "Image", Text, "Any image that has /bin/sh. It is pulled when missing.");
    let mut fields = vec![image.default_to("nikolaik/python-nodejs:python3.11-nodejs20")];
    fields
        .extend(["container_cpu", "container_memory", "container_persistent"].into_iter().filter_map(common));
    fields.extend([
        Field::new("docker_network", "Network", Flag, "Commands can reach the network.").default_to("true"),
        Field::new(
            "docker_volumes",
            "Mounts",
            List,
            "Each like /host/path:/path/inside, with :ro for read-only.",
        ),
        Field::new(
            "docker_forward_env",
            "Variables to pass",
            List,
            "Names of your variables that runs inherit.",
        ),
    ]);
    let advanced = [
        Field::new("docker_env", "Variables", Map, "Values that every run gets."),
        Field::new("docker_extra_args", "Extra flags", List, "Flags of `docker run`."),
        Field::new(
            "docker_mount_cwd_to_workspace",
            "Mount the directory",
            Flag,
            "As --project, for the caller's directory.",
        ),
        Field::new("docker_run_as_host_user", "Run as you", Flag, "Files written to mounts belong to you."),
        Field::new("docker_persist_across_processes", "Reuse", Flag, "The container outlives our restarts.")
            .default_to("true"),
        Field::new(
            "docker_orphan_reaper",
            "Remove orphans",
            Flag,
            "Remove disposable containers left stopped.",
        )
        .default_to("true"),
        Field::new("docker_shm_size", "Shared memory", Text, "The size of /dev/shm.").default_to("1g"),
        Field::new(
            "docker_snap_compat",
            "Docker is a snap",
            Flag,
            "Do without the init and no-new-privileges.",
        ),
        Field::new("docker_shared_container_key", "Shared container", Text, "Not supported: leave it empty."),
    ];
    fields.extend(advanced.map(Field::advanced));
    fields
}
