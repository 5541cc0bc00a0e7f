def test_the_operator_acts_as_the_charts_account_and_not_as_an_administrator(cluster, operator_kubeconfig):
    def ask(*question):
        return cluster.plane.run(
            "kubectl", "--kubeconfig", operator_kubeconfig, "auth", *question, check=False
        )

    assert "system:serviceaccount:leafwise-system:" in ask("whoami").stdout
    assert ask("can-i", "watch", "pods", "--all-namespaces").stdout.strip() == "yes"
    assert ask("can-i", "delete", "nodes").stdout.strip() == "no"
