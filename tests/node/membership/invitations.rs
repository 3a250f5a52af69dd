//! The invitation's text, as people copy and damage it.

use std::sync::LazyLock;

use base64::Engine;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use waypost_node::{Invitation, Node};

use crate::impostor::content;
use crate::support::lone;

static INVITATION: LazyLock<Invitation> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let node = Node::start(lone(folder.path(), "hq")).await.unwrap();
        let invitation = node.invite("shop".parse().unwrap()).await.unwrap();
        node.stop().await.unwrap();
        invitation
    })
});

/// With a checksum that fits.
pub(crate) fn sealed(mut bytes: Vec<u8>) -> String {
    bytes.truncate(bytes.len() - 4);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    let body = base64::engine::general_purpose::STANDARD.encode(bytes);
    format!("-----BEGIN WAYPOST INVITATION-----\n{body}\n-----END WAYPOST INVITATION-----")
}

fn complaint(text: &str) -> String {
    let complaint = Invitation::parse(text.as_bytes()).unwrap_err().to_string();
    assert!(complaint.contains("--replace") && !complaint.contains('\n'), "{complaint}");
    complaint
}

#[test]
fn it_survives_editors_mail_and_powershell() {
    let text = INVITATION.to_text();
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        format!("\u{feff}{}", text.replace('\n', " \r\n\t")),
        text.replace('\n', ""),
        format!("Here it is:\n\n{text}\nRegards"),
    ];
    for form in forms.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(Invitation::parse(&form).unwrap(), *INVITATION);
    }
}

#[test]
fn each_kind_of_damage_is_named() {
    let (text, mut newer) = (INVITATION.to_text(), content(&INVITATION));
    assert!(complaint("").contains("no line"));
    assert!(complaint(&text[..text.len() / 2]).contains("cut off"));
    assert!(complaint(&text.repeat(2)).contains("more than one"));
    let without_a_line = text.replace(text.lines().nth(5).unwrap(), "");
    assert!(complaint(&without_a_line).contains("changed"));
    newer[0] = 2;
    assert!(complaint(&sealed(newer)).contains("format 2"));
}

#[test]
fn debug_output_hides_the_key() {
    assert_eq!(format!("{:?}", *INVITATION), r#"Invitation { name: MachineName("shop"), .. }"#);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_changed_file_is_refused_or_means_the_same(at: prop::sample::Index, gone in 0..4usize, new: Vec<u8>) {
        let mut text = INVITATION.to_text().into_bytes();
        let at = at.index(text.len() - gone);
        text.splice(at..at + gone, new.into_iter().take(3));
        if let Ok(invitation) = Invitation::parse(&text) {
            prop_assert_eq!(invitation, INVITATION.clone());
        }
    }

    #[test]
    fn no_change_behind_a_good_checksum_gives_another_name(at: prop::sample::Index, byte: u8) {
        let mut bytes = content(&INVITATION);
        *at.get_mut(&mut bytes) = byte;
        if let Ok(invitation) = Invitation::parse(sealed(bytes).as_bytes()) {
            prop_assert_eq!(invitation.name(), INVITATION.name());
        }
    }

    #[test]
    fn random_content_is_refused(bytes in prop::collection::vec(any::<u8>(), 4..300)) {
        prop_assert!(Invitation::parse(sealed([vec![1], bytes].concat()).as_bytes()).is_err());
    }
}
