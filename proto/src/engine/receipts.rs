//! Receipts. They ask for no receipts and have no timers, so they cannot loop.

use std::collections::BTreeMap;

use super::{Engine, Subject, Target};
use crate::{Class, Message, MessageId, Properties, QueueName};

impl Engine {
    pub(crate) fn report_fate(&mut self, subject: &Subject, class: Class) {
        if let Some((id, message)) = &subject.message {
            self.send_receipt(*id, message, class, subject.history.outcome_unknown);
        }
    }

    /// Tells the sender of `message` what became of it, if it asked.
    pub(crate) fn send_receipt(
        &mut self,
        id: MessageId,
        message: &Message,
        class: Class,
        outcome_unknown: bool,
    ) {
        let Some(asked) =
            message.properties.as_deref().filter(|asked| class.is_wanted(asked.receipts))
        else {
            return;
        };
        let Some(admin_queue) = &asked.admin_queue else { return };
        let mut properties = Properties {
            label: asked.label.clone(),
            correlation_id: Some(id.to_string()),
            app_specific: asked.app_specific,
            class,
            ..Properties::default()
        };
        let mut receipt = Message::default();
        if !matches!(class, Class::Arrived | Class::Received) {
            receipt.body = message.body.clone();
            (properties.content_type, properties.body_type) =
                (asked.content_type.clone(), asked.body_type);
        }
        if outcome_unknown {
            properties.headers = BTreeMap::from([("outcome".into(), "unknown".into())]);
        }
        let receipt = receipt.with_properties(properties);
        let (id, target) = (self.new_ids(1), self.target(admin_queue));
        // A receipt whose queue here is gone is kept with the dead letters.
        self.store_run(
            &[(id, &receipt)],
            &[target.unwrap_or(Target::Queue(QueueName::system()))],
            None,
        );
    }
}
