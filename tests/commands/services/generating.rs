//! A generated client says what the service's own types read.

use std::collections::BTreeMap;

use waypost_client::{Client, DateTime, data_contract};
use waypost_testkit::Result;

use super::{Running, Seen, address, generated};
use crate::node::Node;

/// One kind of goods.
#[data_contract]
#[derive(Debug)]
#[serde(rename_all = "camelCase")]
struct Line {
    item_name: String,
    /// How many.
    count: u32,
    #[serde(default)]
    r#type: Packing,
    size: Option<(f32, f64)>,
    instead: Option<Box<Line>>,
}

#[data_contract]
#[derive(Debug, Default)]
#[serde(rename_all = "kebab-case")]
enum Packing {
    #[default]
    Loose,
    CardboardBox,
    Pallet(i16),
    Tank {
        litres: u64,
    },
}

#[data_contract]
#[derive(Debug)]
#[serde(tag = "by")]
enum Payment {
    Cash,
    Card { last_digits: String },
}

#[data_contract]
#[derive(Debug)]
#[serde(untagged)]
enum Reference {
    Number(u8),
    Text(String),
}

/// Takes orders from the shops.
#[waypost_client::contract]
trait Depot {
    /// Reserves the goods.
    async fn place_order(&self, lines: Vec<Line>, due: DateTime, note: Option<String>);
    async fn pay(&self, how: Payment, shares: BTreeMap<String, bool>, reference: Reference);
    async fn r#move(&self);
}

impl Depot for Seen {
    async fn place_order(&self, lines: Vec<Line>, due: DateTime, note: Option<String>) {
        self.note(format!("{lines:?} {due} {note:?}"));
    }

    async fn pay(&self, how: Payment, shares: BTreeMap<String, bool>, reference: Reference) {
        self.note(format!("{how:?} {shares:?} {reference:?}"));
    }

    async fn r#move(&self) {
        self.note("moved");
    }
}

/// `shop` and `hq`, where a `Depot` runs on `orders`.
pub(super) async fn depot() -> Result<(Node, Node, Seen, Running)> {
    let ((shop, hq), seen) = (Node::pair(), Seen::default());
    let client = Client::connect(hq.data()).await?;
    let host = Running::start(&client, address("orders"), DepotDispatcher(seen.clone())).await;
    Ok((shop, hq, seen, host))
}

#[tokio::test]
async fn a_client_generated_on_another_machine_calls_the_service() -> Result {
    let (shop, _hq, seen, _host) = depot().await?;
    let source = shop.ok("contract generate net.msmq://hq/private/orders --lang rust");
    assert!(source == include_str!("generated.rs"), "generated.rs should be:\n{source}");

    let client = Client::connect(shop.data()).await?;
    let depot = generated::DepotClient::new(client, address("net.msmq://hq/private/orders"));
    let line = |type_, instead| generated::Line {
        item_name: "milk".into(),
        count: 2,
        type_,
        size: Some((0.5, 1.5)),
        instead,
    };
    let tank = generated::Packing::Tank(generated::PackingTank { litres: 9 });
    let lines = vec![line(Some(tank), Some(line(None, None).into()))];
    depot.place_order(lines, "2030-01-31T13:00:00+01:00".parse()?, None).await?;
    let card = generated::Payment::Card(generated::PaymentCard { last_digits: "42".into() });
    depot.pay(card, [("a".into(), true)].into(), generated::Reference(7.into())).await?;
    depot.move_().await?;

    let milk = r#"Line { item_name: "milk", count: 2"#;
    let inner = format!("{milk}, type: Loose, size: Some((0.5, 1.5)), instead: None }}");
    let order = format!(
        "[{milk}, type: Tank {{ litres: 9 }}, size: Some((0.5, 1.5)), instead: Some({inner}) }}] \
         2030-01-31T12:00:00Z None"
    );
    let payment = r#"Card { last_digits: "42" } {"a": true} Number(7)"#;
    assert_eq!(seen.at_least(3).await, [&order, payment, "moved"]);
    Ok(())
}

#[tokio::test]
async fn a_contracts_text_never_becomes_code() -> Result {
    let hq = Node::hq();
    let client = Client::connect(hq.data()).await?;
    let publish = async |operation: &str| {
        let contract = serde_json::json!({
            "name": "Office.IMail { }",
            "description": "one\nfn two() {}\n```",
            "operations": [{ "name": operation, "arguments": [] }],
            "$defs": { "String": { "properties": { "a\")] b": { "type": "string" } } } },
        });
        let contract = serde_json::from_value(contract).unwrap();
        client.publish_contract("orders".parse().unwrap(), &contract).await
    };
    publish("urn:mail/SendLetter").await?;
    let source = hq.ok("contract generate orders");
    for part in [
        "/// one fn two() {} \n",
        "pub trait Mail {\n    async fn send_letter(&self);\n}",
        r#"#[serde(rename = "a\")] b")]"#,
        "pub a_b: Option<String>",
    ] {
        assert!(source.contains(part), "{part} in {source}");
    }
    assert!(!source.contains("struct String "), "{source}");

    publish("send(); fn more").await?;
    hq.run("contract generate orders").says(1, &["cannot be a name in Rust"]);
    Ok(())
}

#[tokio::test]
async fn only_a_generated_file_is_replaced() -> Result {
    let (_shop, hq, _seen, _host) = depot().await?;
    for language in ["rust", "csharp", "rust"] {
        let generate = format!("contract generate orders --lang {language}");
        hq.ok(&format!("{generate} --out client"));
        assert_eq!(hq.read("client"), hq.ok(&generate));
    }
    std::fs::write(hq.path("main.rs"), "fn main() {}")?;
    hq.run("contract generate orders --out main.rs").says(1, &["main.rs", "not generated"]);
    assert_eq!(hq.read("main.rs"), "fn main() {}");
    Ok(())
}
