//! Reading the settings again while the node runs.
//!
//! A reload has two steps, so that a bad file changes nothing. [`Reloads::reader`] reads and checks
//! every file, off the driver's task. [`Reloads::apply`] cannot fail, and puts the result into force.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use waypost_api::text::one_line;
use waypost_api::{Error, Host, MachineName, Reply};
use waypost_engine::io::{Config, Input};

use crate::folder::Folder;
use crate::handle::Handle;
use crate::serve::listener::Certificate;
use crate::serve::{amqp, http};
use crate::trust::{Identity, Tls};
use crate::{NodeError, Settings, SettingsSource};

/// Settings that have passed every check, with the content of the files that they name.
pub(super) struct Checked {
    settings: Settings,
    /// Only for a node that has started on a site's certificates.
    site: Option<SiteIdentity>,
    http: Option<TlsAcceptor>,
    amqp: Option<TlsAcceptor>,
}

struct SiteIdentity {
    tls: Tls,
    hub: Option<(MachineName, Host)>,
}

/// What the node needs for a reload, and what has come of the last one.
pub(crate) struct Reloads {
    source: Option<SettingsSource>,
    started_with: Arc<Settings>,
    http: Option<Certificate>,
    amqp: Option<Certificate>,
    /// Why the last reload was refused, if it was.
    refusal: Option<String>,
    /// The keys in which the last good file differs from what the node runs with.
    awaiting_restart: Vec<&'static str>,
}

impl Reloads {
    /// `listen` in `started_with` must be the address that the node has bound.
    pub(crate) fn new(
        source: Option<SettingsSource>,
        started_with: Settings,
        http: Option<Certificate>,
        amqp: Option<Certificate>,
    ) -> Self {
        let started_with = Arc::new(started_with);
        Self { source, started_with, http, amqp, refusal: None, awaiting_restart: Vec::new() }
    }

    /// The first step, for the node that runs as `name`. It is a job for the identity worker, since
    /// it ends by saving the folder's copy of a site's certificates.
    pub(super) fn reader(
        &self,
        name: MachineName,
    ) -> impl FnOnce(&Folder) -> Result<Checked, NodeError> + Send + use<> {
        let source = self.source.clone();
        let is_on_site_certificates = self.is_on_site_certificates();
        move |folder: &Folder| {
            let cause = "the program that holds this node has given it no settings file";
            let source = source.ok_or_else(|| NodeError::Invalid(cause.into()))?;
            let settings = source.read_again(folder.path())?;
            let http = http::tls(&settings.http)?;
            let amqp = amqp::tls(&settings.amqp)?;
            Identity::check(folder.path(), settings.trust.as_ref(), settings.name.as_ref(), None)?;
            let site = match settings.trust.as_ref().filter(|_| is_on_site_certificates) {
                Some(files) => {
                    let identity = Identity::of_site(folder, files, Some(&name), None)?;
                    Some(SiteIdentity { tls: identity.tls()?, hub: identity.inviter })
                }
                None => None,
            };
            Ok(Checked { settings, site, http, amqp })
        }
    }

    /// The second step. The engine must then be given `config`.
    ///
    /// The reply need not wait for the disk, since the next start applies the same file.
    pub(super) fn apply(&mut self, checked: Checked, config: &mut Config, node: &Handle) -> Reply {
        let Checked { settings, site, http, amqp } = checked;
        *config = settings.configure(config.clone());
        node.set_max_message_bytes(config.max_message_bytes);
        if let Some(SiteIdentity { tls, hub }) = site {
            config.certificate_end = tls.certificate_end;
            node.standing.set_tls(tls);
            // The hub's address can change while the node runs, but not which machine is the hub.
            if hub_of(&settings) == hub_of(&self.started_with) {
                config.inviter = hub;
            }
        }
        for (current, new) in [(&self.http, http), (&self.amqp, amqp)] {
            if let Some((current, new)) = current.as_ref().zip(new) {
                current.send_replace(new);
            }
        }
        self.refusal = None;
        self.awaiting_restart = keys_that_need_a_restart(&self.started_with, &settings);
        tracing::info!("reloaded the settings");
        if let Some(text) = self.restart_notice() {
            tracing::warn!("{text}");
        }
        Reply::Reloaded(self.awaiting_restart.iter().map(|key| key.to_string()).collect())
    }

    /// In the place of the second step, if the first has failed.
    pub(super) fn refuse(&mut self, cause: &NodeError) -> Error {
        let text = one_line(&format!("the node keeps its former settings: {cause}"));
        tracing::error!("{text}");
        // Without a file there is nothing that a person could mend.
        self.refusal = self.source.is_some().then(|| text.clone());
        Error::invalid(text)
    }

    /// Whether the node checks its peers against a site's files, which a reload may change.
    pub(super) fn is_on_site_certificates(&self) -> bool {
        self.started_with.trust.is_some()
    }

    /// What `status` should show, for a new engine or after a reload.
    pub(super) fn problems(&self) -> [Input; 2] {
        [
            Input::Problem { topic: "settings_refused", text: self.refusal.clone() },
            Input::Problem { topic: "restart_needed", text: self.restart_notice() },
        ]
    }

    fn restart_notice(&self) -> Option<String> {
        let keys = self.awaiting_restart.join(", ");
        (!keys.is_empty()).then(|| format!("restart the node to apply these changed keys: {keys}"))
    }
}

fn hub_of(settings: &Settings) -> Option<&MachineName> {
    settings.trust.as_ref()?.hub.as_ref()
}

/// The keys that differ, of those that only a start reads. All others are reloaded.
fn keys_that_need_a_restart(running: &Settings, new: &Settings) -> Vec<&'static str> {
    // Without an address, or with port 0, a start would bind the same port again.
    let moves = running.listen.zip(new.listen).is_some_and(|(bound, asked)| {
        asked.ip() != bound.ip() || ![0, bound.port()].contains(&asked.port())
    });
    let differs = |holds: fn(&Settings) -> bool| holds(running) != holds(new);
    let changes_trust = differs(|it| it.trust.is_some());
    let keys = [
        ("listen", moves),
        ("max_clients", running.max_clients != new.max_clients),
        ("segmentation_offload", differs(|it| it.segmentation_offload == Some(false))),
        ("http.listen", running.http.listen != new.http.listen),
        ("http.certificate", differs(|it| it.http.certificate.is_some())),
        ("amqp.listen", running.amqp.listen != new.amqp.listen),
        ("amqp.certificate", differs(|it| it.amqp.certificate.is_some())),
        ("trust", changes_trust),
        ("trust.hub", !changes_trust && hub_of(running) != hub_of(new)),
    ];
    keys.into_iter().filter_map(|(key, has_changed)| has_changed.then_some(key)).collect()
}
