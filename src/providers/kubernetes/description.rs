//! What the Kubernetes provider says about itself, and its settings.

use crate::config::{Field, FieldKind, common_fields};
use crate::provider_api::{Abilities, Description};
use crate::providers::common::{DEFAULT_IMAGE, container, text};

pub const NAME: &str = "kubernetes";
pub const CONTEXT: &str = "kubernetes_context";
pub const NAMESPACE: &str = "kubernetes_namespace";
pub const IMAGE: &str = "kubernetes_image";
pub const STORAGE_CLASS: &str = "kubernetes_storage_class";
pub const TEMPLATE: &str = "kubernetes_pod_template";
pub const START: &str = "kubernetes_start_seconds";
pub const EXPIRY: &str = "kubernetes_expiry_seconds";
pub const DEADLINE: &str = "kubernetes_deadline_seconds";

/// It has no control of the network: a cluster accepts a NetworkPolicy whether or not anything enforces it.
pub fn describe() -> Description {
    Description {
        aliases: vec!["k8s".into()],
        best_for: "many agents at once, on a cluster that you already have".into(),
        warning: Some("Commands can reach whatever the cluster's network lets a pod reach.".into()),
        setup_instructions: vec![
            "If `kubectl get pods` works for you, give a namespace in which you may create pods.".into(),
        ],
        is_remote: true,
        abilities: Abilities { streaming: true, pty: true, project: false },
        typical_latency_ms: Some(25.0),
        cost: "your cluster".into(),
        persistence: "a volume".into(),
        ..container(NAME, "Kubernetes", fields())
    }
}

fn fields() -> Vec<Field> {
    let common = |key: &str| common_fields().iter().find(|field| field.key == key).cloned();
    let seconds = |key, label, least, default, help| {
        let kind = FieldKind::Seconds { least, most: i32::MAX.into() };
        Field::new(key, label, kind, help).default_to(default).advanced()
    };
    let mut fields = vec![
        text(CONTEXT, "Context", "One of your kubeconfig's. Leave empty to follow the current one."),
        text(NAMESPACE, "Namespace", "Where pods are made. One of their own is safest.").required(),
        text(IMAGE, "Image", "Any image that has /bin/sh, and that the cluster can pull.")
            .default_to(DEFAULT_IMAGE),
    ];
    let shared = ["container_cpu", "container_memory", "container_disk", "container_persistent"];
    fields.extend(shared.into_iter().filter_map(common));
    fields.extend([
        text(STORAGE_CLASS, "Storage class", "For the files that are kept. Leave empty for the default."),
        text(TEMPLATE, "Pod template", "A YAML file to merge into each pod, for GPUs or a node selector."),
        seconds(START, "Wait for a pod", 1, "600", "Seconds that a pod may take to start."),
        seconds(EXPIRY, "Expiry", 10, "600", "Seconds after which a pod that we have stopped renewing ends."),
        seconds(DEADLINE, "Deadline", 1, "86400", "Seconds after which the cluster ends a pod, even in use."),
    ]);
    fields
}
