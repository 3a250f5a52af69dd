//! Typed calls about the fleet: the machines for which the node is the hub.

use std::time::Duration;

use waypost_api::{
    Command, FleetCommand, FleetReply, FleetTarget, Instruction, MachineName, MachineView,
    OrderCommand, OrderId, OrderView, Reply,
};

use crate::{Client, Error, Result};

impl Client {
    /// Every machine that the node has invited or that reports to it, the worst first.
    pub async fn fleet(&self) -> Result<Vec<MachineView>> {
        match self.call(Command::Fleet(FleetCommand::List)).await? {
            Reply::Fleet(FleetReply::Machines(machines)) => Ok(machines),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Says for how long a machine or a group may be without a link; `None` takes that back.
    pub async fn expect_within(&self, target: FleetTarget, within: Option<Duration>) -> Result<()> {
        let expect = FleetCommand::Expect { target, within: within.map(Into::into) };
        self.call(Command::Fleet(expect)).await.map(drop)
    }

    /// Has other machines carry out a `command` that changes something, each as soon as it has a
    /// link. Returns once the order is on this node's disk; [`Self::order`] has the answers.
    pub async fn give_order(
        &self,
        target: FleetTarget,
        command: &Command,
        expires_in: Duration,
    ) -> Result<OrderView> {
        let (instruction, expires_in) = (Instruction::new(command), expires_in.into());
        self.one_order(OrderCommand::Give { target, instruction, expires_in }).await
    }

    /// The orders that the node has given, the latest first; with a `machine`, only its part of them.
    pub async fn orders(&self, machine: Option<MachineName>) -> Result<Vec<OrderView>> {
        self.call_for_orders(OrderCommand::List { id: None, machine }).await
    }

    /// One order, and what each machine has answered.
    pub async fn order(&self, id: OrderId) -> Result<OrderView> {
        self.one_order(OrderCommand::List { id: Some(id), machine: None }).await
    }

    /// Takes an order back from the machines that have not begun it.
    pub async fn cancel_order(&self, id: OrderId) -> Result<OrderView> {
        self.one_order(OrderCommand::Cancel(id)).await
    }

    /// Has a linked machine answer a `command` that only looks.
    pub async fn ask_machine(&self, machine: MachineName, command: &Command) -> Result<Reply> {
        let question = OrderCommand::Ask { machine, instruction: Instruction::new(command) };
        match self.call(Command::Fleet(FleetCommand::Orders(question))).await? {
            Reply::Fleet(FleetReply::Findings(findings)) => Ok(findings.reply()?),
            _ => Err(Error::unexpected_reply()),
        }
    }

    async fn one_order(&self, command: OrderCommand) -> Result<OrderView> {
        self.call_for_orders(command).await?.pop().ok_or_else(Error::unexpected_reply)
    }

    async fn call_for_orders(&self, command: OrderCommand) -> Result<Vec<OrderView>> {
        match self.call(Command::Fleet(FleetCommand::Orders(command))).await? {
            Reply::Fleet(FleetReply::Orders(orders)) => Ok(orders),
            _ => Err(Error::unexpected_reply()),
        }
    }
}
