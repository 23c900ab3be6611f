import pytest

from gpuledger.reclaim.kubernetes import partner_of


def pod(name, spec=None, **metadata):
    return {"metadata": {"name": name, "uid": name, **metadata}, "spec": spec or {}}


@pytest.mark.parametrize(
    "marked",
    [
        lambda group: {"labels": {"kueue.x-k8s.io/pod-group-name": group}},
        lambda group: {"annotations": {"scheduling.k8s.io/group-name": group}},
        lambda group: {"spec": {"schedulingGroup": {"podGroupName": group}}},
    ],
)
def test_only_the_rest_of_its_own_group_are_a_pods_partners(marked):
    live = [pod("c", **marked("two")), pod("a", **marked("one")), pod("b", **marked("one"))]
    assert partner_of(live[1:2], live) == "b"
    assert partner_of(live[1:], live) is None


def test_a_driver_goes_with_the_pods_that_it_owns():
    live = [pod("driver"), pod("alone"), pod("executor", ownerReferences=[{"uid": "driver"}])]
    assert (partner_of(live[:1], live), partner_of(live[1:2], live)) == ("executor", None)
