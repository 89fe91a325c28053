use super::*;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 3, 0, 1);

#[tokio::test(start_paused = true)]
async fn a_card_in_a_bond_has_no_address_or_vip_of_its_own() {
    let vlans = json!([{"vlanId": 20, "addresses": [format!("{ADDRESS}/24")], "vip": {"ip": VIP}}]);
    let bond = json!({"interface": "bond0", "bond": {"deviceSelectors": [{"physical": true}]}});
    for (link, works) in [("bond0", true), ("eth0", false), ("bond1", false)] {
        let (mut fleet, mut config) = (fleet(), config("controlplane", "n"));
        let entries = json!([bond, {"interface": link, "vlans": vlans}]);
        config["machine"]["network"]["interfaces"] = entries;
        let id = fleet.install(Hardware::talos("n"), config).await;
        let machine = fleet.the(id);
        assert_eq!(machine.address() == Some(ADDRESS), works, "{link}");
        assert_eq!(machine.links().vip(), works.then_some(VIP), "{link}");
    }
}
