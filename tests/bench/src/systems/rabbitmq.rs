//! RabbitMQ: a quorum queue on each server, and a shovel that acknowledges on confirm. Without TLS.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::amqp::{self, End, Receiving, Sending};
use crate::route::Route;
use crate::server::{Server, free_ports, output_of};
use crate::workload::Workload;

/// By default a link gets less credit than the workloads keep in flight.
const CREDIT: &str = "-rabbit max_link_credit 2048 -rabbit max_queue_credit 2048 \
                      -rabbit max_incoming_window 4096";

/// From the name of a folder, since `rabbitmqctl version` would leave an epmd running.
pub fn version() -> anyhow::Result<String> {
    let script = r#"
        server=$(command -v rabbitmq-server) || { echo it is not on the PATH >&2; exit 1; }
        cd "$(dirname "$(readlink -f "$server")")/../plugins" && ls -d rabbit-*"#;
    output_of(Command::new("sh").args(["-c", script]))
}

pub async fn start(
    folder: &Path,
    workload: &Workload,
) -> anyhow::Result<Route<Sending, Receiving>> {
    let [port_a, port_b, cluster_a, cluster_b, names] = free_ports()?;
    let mut epmd = Command::new("epmd");
    epmd.args(["-d", "-address", "127.0.0.1", "-port", &names.to_string()]);
    let epmd = Server::start(epmd, &folder.join("epmd.log"), "epmd running").await?;
    let serve = async |name: &str, ports: [u16; 2], shovels: Value| -> anyhow::Result<Server> {
        let home = folder.join(name);
        write_settings(&home, ports[0], &shovels)?;
        let mut command = Command::new("rabbitmq-server");
        command
            .env("HOME", &home)
            .env("ERL_EPMD_PORT", names.to_string())
            // The script then becomes the server, so that it can be timed and ended.
            .env("RUNNING_UNDER_SYSTEMD", "true")
            .env("RABBITMQ_NODENAME", format!("{name}@localhost"))
            .env("RABBITMQ_DIST_PORT", ports[1].to_string())
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", format!("-start_epmd false {CREDIT}"))
            .env("RABBITMQ_CONFIG_FILE", home.join("rabbitmq.conf"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", home.join("plugins"))
            .env("RABBITMQ_MNESIA_BASE", &home)
            .env("RABBITMQ_LOG_BASE", &home);
        Server::start(command, &home.join("output.log"), "completed with").await
    };
    let shovel = json!({
        "src-protocol": "amqp091", "src-uri": "amqp://", "src-queue": "queue",
        "src-predeclared": true, "src-prefetch-count": 2000,
        "dest-protocol": "amqp091", "dest-uri": format!("amqp://127.0.0.1:{port_b}"),
        "dest-queue": "queue", "dest-predeclared": true,
        "ack-mode": "on-confirm", "reconnect-delay": 1,
    });
    let shovels = json!([{"component": "shovel", "vhost": "/", "name": "to-b", "value": shovel}]);
    let (a, b) = tokio::try_join!(
        serve("a", [port_a, cluster_a], shovels),
        serve("b", [port_b, cluster_b], json!([]))
    )?;
    let end = |port| End {
        url: format!("amqp://guest:guest@127.0.0.1:{port}"),
        address: "/queues/queue",
    };
    amqp::start([end(port_a), end(port_b)], vec![a, b, epmd], workload).await
}

fn write_settings(home: &Path, port: u16, shovels: &Value) -> anyhow::Result<()> {
    let definitions = json!({
        "vhosts": [{"name": "/"}],
        "users": [{"name": "guest", "password": "guest", "tags": []}],
        "permissions": [{"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{
            "name": "queue", "vhost": "/", "durable": true, "auto_delete": false,
            "arguments": {"x-queue-type": "quorum"},
        }],
        "parameters": shovels,
    });
    let settings = format!(
        "listeners.tcp.1 = 127.0.0.1:{port}\n\
         distribution.listener.interface = 127.0.0.1\n\
         definitions.import_backend = local_filesystem\n\
         frame_max = {}\n\
         definitions.local.path = {}\n",
        amqp::FRAME_BYTES,
        home.join("definitions.json").display()
    );
    fs::create_dir(home)?;
    fs::write(home.join("definitions.json"), definitions.to_string())?;
    fs::write(home.join("plugins"), "[rabbitmq_shovel].")?;
    Ok(fs::write(home.join("rabbitmq.conf"), settings)?)
}
