use limbo_verify::{Secret, SecretProblem};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::secrets::{from_file, problem};

/// Separated by ` ¦ ` or a line's end.
const PLACEHOLDERS: &str = r#"${LIMBO_WEBHOOK_SECRET} ¦ ${X:-} ¦ ${X:?unset} ¦ $(OLD) ¦ $(cat /run/k)
$SECRET ¦ $secret ¦ $K8S ¦ $1 ¦ $$OLD ¦ $${OLD} ¦ \$OLD ¦ $A$B ¦ $env:OLD ¦ `cat key` ¦ %OLD% ¦ !OLD!
whsec_${OLD} ¦ whsec_$OLD ¦ prod-${STAGE}-key ¦ ${OLD}_2 ¦ $CREDENTIALS_DIRECTORY/limbo ¦ %d/limbo ¦ %i
{{ .Values.secret }} ¦ {{secret}} ¦ ${{ secrets.OLD }} ¦ {% raw %} ¦ <%= ENV['OLD'] %> ¦ {secret} ¦ {0}
<no value> ¦ <nil> ¦ %!s(<nil>) ¦ %!s(MISSING) ¦ map[] ¦ %s ¦ %(secret)s ¦ %{secret} ¦ ((secret))
@OLD@ ¦ __OLD__ ¦ $[variables.old] ¦ %env(OLD)% ¦ !Ref Secret ¦ !secret limbo ¦ (known after apply)
op://prod/x ¦ op://7vs66j55o6md5btwcph272mva4/x ¦ vault:secret/data/limbo#key ¦ secret/data/limbo
ref+vault://a/b ¦ sm://project/limbo ¦ projects/481516/secrets/limbo/versions/3 ¦ /run/secrets/limbo
arn:aws:secretsmanager:eu-west-1:123456789012:secret:limbo-a1B2c3 ¦ {{resolve:ssm:/limbo:1}}
@Microsoft.KeyVault(VaultName=v;SecretName=s) ¦ https://v.vault.azure.net/secrets/s ¦ secretref:limbo
ENC[AES256_GCM,data:Tr7o1x,type:str] ¦ <path:secret/data/limbo#key> ¦ LIMBO_WEBHOOK_SECRET
null ¦ … ¦ whsec_… ¦ NULL ¦ (null) ¦ None ¦ nil ¦ undefined ¦ whsec_undefined ¦ NaN ¦ false ¦ N/A ¦ ~ ¦ - ¦ {} ¦ []
[object Object] ¦ [object Promise] ¦ System.Security.SecureString ¦ ECHO is off. ¦ process.env.OLD
os.getenv("OLD") ¦ ENV['OLD'] ¦ Secret(..) ¦ SecretBox<str>([REDACTED]) ¦ Redacted ¦ <redacted> ¦ ***
whsec_****9f3a ¦ whsec_xxxxxxxx ¦ whsec_... ¦ changeme ¦ CHANGE_ME ¦ TODO ¦ <your-secret> ¦ your_secret
<20270102>"#;

const REAL: &str = r#"whsec_example ¦ whsec_try_it ¦ whsec_new ¦ example ¦ two ¦ s3 ¦ stand-in
pa$$word ¦ p@ss$word ¦ $3cr3t ¦ $2b$12$R9h/cIPz0gi.URNNX3kh2O ¦ $aB3xK9mQ2vL7pR4 ¦ 100%real ¦ a<b>c
a$b{c}d%e ¦ k9${Qz7 ¦ x7Kq2${ab3}9ZpL4vN8 ¦ %4fA9c2Be7%  ¦ !@#$%^&*() ¦ nullable ¦ none-9f8e7d6c
{3F2504E0-4F89-41D3-9A0C-0305E82C3301} ¦ /x9Kq+2Lm/7Zp4Vn8A== ¦ user:9f8e7d6c ¦ clé-secrète-♫
key${ab}text ¦ ab(door) ¦ __private ¦ 20270102 ¦ 1-2-3-4-5-6"#;

fn each(list: &str) -> impl Iterator<Item = &str> {
    list.split(['¦', '\n']).map(str::trim)
}

#[test]
fn a_placeholder_is_no_secret_in_code_or_in_a_file() {
    for text in each(PLACEHOLDERS) {
        for given in [text, &format!("\"{text}\"\n")] {
            let refused = Secret::new(given).err().map(problem);
            assert_eq!(refused, Some(SecretProblem::Placeholder), "{given}");
        }
        let error = from_file(format!("good\n{text}\n")).expect_err(text);
        assert!(error.to_string().starts_with("line 2 of the key file"));
        assert_eq!(problem(error), SecretProblem::Placeholder, "{text}");
        assert!(from_file(format!("{text} until 2030-01-01T00:00:00Z")).is_err());
    }
}

#[test]
fn a_secret_with_odd_characters_still_serves() {
    for text in each(REAL) {
        assert_eq!(Secret::new(text).expect(text).expose(), text);
        assert_eq!(from_file(text).expect(text).newest().expose(), text);
    }
}

#[test]
fn random_secrets_serve_in_every_alphabet() {
    let printable: Vec<u8> = (b'!'..=b'~').collect();
    let with = |signs: &[u8]| -> Vec<u8> {
        let keep = |byte: &&u8| byte.is_ascii_alphanumeric() || signs.contains(byte);
        printable.iter().filter(keep).copied().collect()
    };
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let hex = b"0123456789abcdef".to_vec();
    for alphabet in [
        hex,
        with(b"+/"),
        with(b"-_"),
        with(b"!@#$%^&*"),
        printable.clone(),
    ] {
        let mut pick = |_| char::from(alphabet[random.next_u32() as usize % alphabet.len()]);
        let secrets = (0..5000).map(|_| (0..32).map(&mut pick).collect::<String>());
        let refused: Vec<_> = secrets.filter(|text| Secret::new(text).is_err()).collect();
        assert_eq!(refused, [""; 0]);
    }
}
