//! Nodes on a site's own certificates.

use std::fs;
use std::path::Path;

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    IsCa, KeyIdMethod, KeyPair, RevokedCertParams, SerialNumber, date_time_ymd,
};
use waypost_client::api::{LaneState, Transport};
use waypost_node::{Node, NodeOptions, SETTINGS_FILE, SettingsSource, SiteTrust};
use waypost_testkit::{Cluster, Result};

use crate::support::*;

/// A root, and the authority below it that issues the machines' certificates.
struct Site {
    folder: tempfile::TempDir,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn serial(name: &str) -> SerialNumber {
    SerialNumber::from_slice(name.as_bytes())
}

impl Site {
    fn new() -> Result<Self> {
        let root = CertifiedIssuer::self_signed(authority("root"), KeyPair::generate()?)?;
        let issuer = CertifiedIssuer::signed_by(authority("queues"), KeyPair::generate()?, &root)?;
        let folder = tempfile::tempdir()?;
        // As Windows saves it.
        fs::write(
            folder.path().join("root.pem"),
            format!("\u{feff}{}", root.pem().replace('\n', "\r\n")),
        )?;
        Ok(Self { folder, issuer })
    }

    fn issue(&self, name: &str, adjust: impl FnOnce(&mut CertificateParams)) -> Result<SiteTrust> {
        let mut params = CertificateParams::new([name.into(), format!("{name}.example.com")])?;
        params.serial_number = Some(serial(name));
        params.extended_key_usages = vec![ServerAuth, ClientAuth];
        adjust(&mut params);
        let key = KeyPair::generate()?;
        let chain = params.signed_by(&key, &self.issuer)?.pem() + &self.issuer.pem();
        let file = |ending| self.folder.path().join(format!("{name}.{ending}"));
        fs::write(file("pem"), chain)?;
        fs::write(file("key"), key.serialize_pem())?;
        Ok(SiteTrust {
            authority: self.folder.path().join("root.pem"),
            certificate: file("pem"),
            key: file("key"),
            revoked: None,
            hub: Some("hq".parse()?),
            hub_address: None,
        })
    }

    fn revoke(&self, name: &str, path: &Path) -> Result {
        let revoked = RevokedCertParams {
            serial_number: serial(name),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(4000, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        Ok(fs::write(path, list.signed_by(&self.issuer)?.pem()?)?)
    }
}

fn using(trust: SiteTrust) -> impl FnOnce(&mut NodeOptions) {
    |options| {
        (options.settings.trust, options.invitation) = (Some(trust), None);
        let http = options.settings.http.listen;
        options.settings_source = Some(SettingsSource { http, ..SettingsSource::default() });
    }
}

/// Writes the node's `[trust]`, with `more` lines, and returns the keys that need a restart.
async fn reload(cluster: &Cluster, site: &Site, name: &str, more: &str) -> Result<Vec<String>> {
    let files = site.folder.path().display();
    let settings = format!(
        "[trust]\nauthority = '{files}/root.pem'\ncertificate = '{files}/{name}.pem'\n\
         key = '{files}/{name}.key'\n{more}"
    );
    fs::write(cluster.data(name)?.join(SETTINGS_FILE), settings)?;
    Ok(cluster.client(name).await?.reload_settings().await?)
}

/// `shop` is invited as a cluster's members are, and then both take the site's certificates.
async fn site_pair(site: &Site) -> Result<Cluster> {
    let cluster = pair().await?;
    for name in ["hq", "shop"] {
        cluster.restart_with(name, using(site.issue(name, |_| {})?)).await?;
    }
    send(&cluster, "shop", "hq", 0..5).await?;
    expect(&cluster, "hq", 0..5).await?;
    Ok(cluster)
}

#[tokio::test]
async fn a_certificate_on_the_site_s_revocation_list_is_refused() -> Result {
    let site = Site::new()?;
    let (cluster, list) = (site_pair(&site).await?, site.folder.path().join("site.crl"));
    site.revoke("shop", &list)?;
    cluster
        .restart_with("hq", |hq| hq.settings.trust.as_mut().unwrap().revoked = Some(list))
        .await?;
    send(&cluster, "shop", "hq", 5..6).await?;
    wait_for_reason(&cluster, "shop", "hq", LaneState::Untrusted, "").await.map(drop)
}

#[tokio::test]
async fn messages_wait_out_an_ended_certificate_and_go_with_the_renewed_one() -> Result {
    let site = Site::new()?;
    let cluster = site_pair(&site).await?;
    site.issue("shop", |ended| ended.not_after = date_time_ymd(2020, 1, 1))?;
    cluster.restart("shop").await?;
    send(&cluster, "shop", "hq", 5..10).await?;
    wait_for_reason(&cluster, "shop", "hq", LaneState::Untrusted, "").await?;
    let problems = cluster.client("shop").await?.status().await?.problems;
    assert!(problems[0].contains("certificate ended at 2020"), "{problems:?}");

    site.issue("shop", |renewed| renewed.not_before = date_time_ymd(2020, 1, 1))?;
    assert_eq!(reload(&cluster, &site, "shop", "hub = 'hq'").await?, [""; 0]);
    expect(&cluster, "hq", 5..10).await?;
    assert_eq!(cluster.client("shop").await?.status().await?.problems, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_reloaded_revocation_list_closes_only_the_links_that_it_names() -> Result {
    let site = Site::new()?;
    let (cluster, list) = (site_pair(&site).await?, site.folder.path().join("site.crl"));
    wait_for_link(&cluster, "hq", "shop", Some(Transport::Quic)).await?;
    let hq = cluster.client("hq").await?;
    let with_list = format!("hub = 'hq'\nrevoked = '{}'", list.display());
    site.revoke("till", &list)?;
    reload(&cluster, &site, "hq", &with_list).await?;
    assert!(peer(&hq, "shop").await?.unwrap().transport.is_some());

    site.revoke("shop", &list)?;
    reload(&cluster, &site, "hq", &with_list).await?;
    assert_eq!(peer(&hq, "shop").await?.unwrap().transport, None);
    send(&cluster, "shop", "hq", 5..6).await?;
    wait_for_reason(&cluster, "shop", "hq", LaneState::Untrusted, "").await.map(drop)
}

#[tokio::test]
async fn a_reload_moves_the_hub_but_takes_neither_another_hub_nor_another_name() -> Result {
    let site = Site::new()?;
    let cluster = site_pair(&site).await?;
    let shop = cluster.client("shop").await?;
    reload(&cluster, &site, "shop", &format!("hub = 'hq'\nhub_address = '{NOWHERE}'")).await?;
    assert_eq!(peer(&shop, "hq").await?.unwrap().address, Some(NOWHERE.parse()?));
    assert_eq!(reload(&cluster, &site, "shop", "hub = 'depot'").await?, ["trust.hub"]);

    let identity = fs::read(cluster.data("shop")?.join("identity"))?;
    let till = site.issue("till", |_| {})?;
    fs::rename(till.certificate, site.folder.path().join("shop.pem"))?;
    fs::rename(till.key, site.folder.path().join("shop.key"))?;
    let refusal = reload(&cluster, &site, "shop", "hub = 'hq'").await.unwrap_err().to_string();
    assert!(refusal.contains("but this node is shop"), "{refusal}");
    assert_eq!(fs::read(cluster.data("shop")?.join("identity"))?, identity);
    Ok(())
}

#[tokio::test]
async fn files_that_do_not_fit_stop_the_start_with_the_cause() -> Result {
    let (site, other) = (Site::new()?, Site::new()?);
    let good = site.issue("hq", |_| {})?;
    let for_servers = site.issue("web", |params| params.extended_key_usages = vec![ServerAuth])?;
    let foreign = other.issue("hq", |_| {})?;
    for (trust, words) in [
        (SiteTrust { key: foreign.key.clone(), ..good.clone() }, "KeyMismatch"),
        (SiteTrust { key: good.certificate.clone(), ..good.clone() }, "holds no private key"),
        (SiteTrust { authority: foreign.authority, ..good.clone() }, "cannot use the files"),
        (for_servers, "client authentication"),
        (site.issue("shop", |_| {})?, "but this node is hq"),
    ] {
        let mut options = lone(&site.folder.path().join("data"), "hq");
        using(trust)(&mut options);
        let refusal = Node::start(options).await.err().unwrap().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    Ok(())
}
