//! The MCP server, driven by the official Python SDK. The scenarios are in `tests/agents/mcp_client.py`.

use crate::support::{BINARY, Finished, Scratch};

macro_rules! scenarios {
    ($($name:ident),*) => {$(
        #[test]
        #[ignore = "needs the mcp and python rigs: run tests/run"]
        fn $name() {
            let scratch = Scratch::new().with_rig("mcp").with_rig("python");
            let client = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/mcp_client.py");
            Finished::of(scratch.program(scratch.variable("MCP_PYTHON")).args([client, stringify!($name), BINARY])).success();
        }
    )*};
}

scenarios!(tools, progress_and_cancellation, elicitation, backends);

#[test]
fn the_printed_config_pins_a_chosen_backend_and_the_project() {
    let scratch = Scratch::new();
    scratch.run(["integrate", "mcp"]).fails(125, &["No backend is chosen"]);
    scratch.run(["integrate", "mcp", "--backend", "dokcer"]).fails(125, &["Did you mean `docker`?"]);
    let pinned = format!("mcp --backend docker --project {}", scratch.work().display());
    scratch
        .config("terminal: {backend: docker}")
        .run(["integrate", "mcp", "--project", "."])
        .says(&[&pinned, "turn it off"]);
}
