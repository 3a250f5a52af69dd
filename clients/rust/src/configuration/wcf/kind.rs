//! The queued bindings: WCF's two for MSMQ, and their equals in `Waypost.Wcf`.

/// A binding's name in app.config.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    NetMsmq,
    MsmqIntegration,
    Waypost,
    WaypostIntegration,
}

impl Kind {
    pub(super) fn of(name: &str) -> Option<Self> {
        [Self::NetMsmq, Self::MsmqIntegration, Self::Waypost, Self::WaypostIntegration]
            .into_iter()
            .find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::NetMsmq => "netMsmqBinding",
            Self::MsmqIntegration => "msmqIntegrationBinding",
            Self::Waypost => "waypostBinding",
            Self::WaypostIntegration => "waypostIntegrationBinding",
        }
    }

    /// The binding of `Waypost.Wcf` that this is, or that replaces it.
    pub(super) fn on_waypost(self) -> Self {
        if self.is_integration() { Self::WaypostIntegration } else { Self::Waypost }
    }

    pub(super) fn is_waypost(self) -> bool {
        self == self.on_waypost()
    }

    /// Its messages are plain bodies, and its addresses are format names.
    pub(super) fn is_integration(self) -> bool {
        matches!(self, Self::MsmqIntegration | Self::WaypostIntegration)
    }

    /// The .NET type that registers its equal in `Waypost.Wcf`.
    pub(super) fn extension_type(self) -> &'static str {
        if self.is_integration() {
            "Waypost.Wcf.WaypostIntegrationBindingCollectionElement, Waypost.Wcf"
        } else {
            "Waypost.Wcf.WaypostBindingCollectionElement, Waypost.Wcf"
        }
    }
}
