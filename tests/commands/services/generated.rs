// Written by `waypost contract generate`. It needs only the crate waypost-client.

/// Takes orders from the shops.
#[waypost_client::contract]
pub trait Depot {
    /// Reserves the goods.
    async fn place_order(&self, lines: Vec<Line>, due: waypost_client::DateTime, note: Option<String>);
    async fn pay(&self, how: Payment, shares: std::collections::BTreeMap<String, bool>, reference: Reference);
    async fn move_(&self);
}

/// One kind of goods.
#[waypost_client::data_contract]
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    /// How many.
    pub count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instead: Option<Box<Line>>,
    #[serde(rename = "itemName")]
    pub item_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<(f32, f64)>,
    #[serde(rename = "type")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub type_: Option<Packing>,
}

#[waypost_client::data_contract]
#[derive(Clone, Debug, PartialEq)]
pub struct PackingTank {
    pub litres: u64,
}

#[waypost_client::data_contract]
#[derive(Clone, Debug, PartialEq)]
pub enum Packing {
    #[serde(rename = "loose")]
    Loose,
    #[serde(rename = "cardboard-box")]
    CardboardBox,
    #[serde(rename = "pallet")]
    Pallet(i16),
    #[serde(rename = "tank")]
    Tank(PackingTank),
}

#[waypost_client::data_contract]
#[derive(Clone, Debug, PartialEq)]
pub struct PaymentCard {
    pub last_digits: String,
}

#[waypost_client::data_contract]
#[derive(Clone, Debug, PartialEq)]
#[serde(tag = "by")]
pub enum Payment {
    Cash,
    Card(PaymentCard),
}

#[waypost_client::data_contract]
#[derive(Clone, Debug, PartialEq)]
pub struct Reference(pub waypost_client::serde_json::Value);
