//! What the Docker provider says about itself, and its settings.

use crate::config::{Field, FieldKind};
use crate::provider_api::{Description, NetworkControl};
use crate::providers::common::{DEFAULT_IMAGE, container, flag, list, text};

pub fn describe() -> Description {
    Description {
        aliases: vec!["podman".into()],
        best_for: "everyday work, kept apart from your files".into(),
        recommendation: 90,
        network_control: NetworkControl::Relay,
        setup_instructions: vec![
            "Install Docker (https://docs.docker.com/get-docker/) and start it.".into(),
            "Or start Podman's socket: systemctl --user enable --now podman.socket".into(),
        ],
        typical_latency_ms: Some(8.0),
        persistence: "per container".into(),
        ..container("docker", "Docker", fields())
    }
}

fn fields() -> Vec<Field> {
    let common = |key: &str| crate::config::common_fields().iter().find(|field| field.key == key).cloned();
    let image = text("docker_image", "Image", "Any image that has /bin/sh. It is pulled when missing.");
    let mut fields = vec![image.default_to(DEFAULT_IMAGE)];
    fields
        .extend(["container_cpu", "container_memory", "container_persistent"].into_iter().filter_map(common));
    fields.extend([
        flag("docker_network", "Network", "Commands can reach the network.").default_to("true"),
        list("docker_volumes", "Mounts", "Each like /host/path:/path/inside, with :ro for read-only."),
        list("docker_forward_env", "Variables to pass", "Names of your variables that runs inherit."),
    ]);
    let advanced = [
        Field::new("docker_env", "Variables", FieldKind::Map, "Values that every run gets."),
        list("docker_extra_args", "Extra flags", "Flags of `docker run`."),
        flag("docker_mount_cwd_to_workspace", "Mount the directory", "As --project, for the caller's own."),
        flag("docker_run_as_host_user", "Run as you", "Files written to mounts belong to you."),
        flag("docker_persist_across_processes", "Reuse", "The container outlives our restarts.")
            .default_to("true"),
        flag("docker_orphan_reaper", "Remove orphans", "Remove disposable containers left stopped.")
            .default_to("true"),
        text("docker_shm_size", "Shared memory", "The size of /dev/shm.").default_to("1g"),
        flag("docker_snap_compat", "Docker is a snap", "Do without the init and no-new-privileges."),
        text("docker_shared_container_key", "Shared container", "Not supported: leave it empty."),
    ];
    fields.extend(advanced.map(Field::advanced));
    fields
}
