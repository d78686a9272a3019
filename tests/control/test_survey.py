import os

from sandgate.control.survey import Survey


def test_one_unreadable_file_does_not_pass_for_another(tmp_path):
    path = tmp_path.resolve() / "config"

    def items():
        survey = Survey(lambda _: True)
        assert survey.content(str(path), "link") is None
        return list(survey.items)

    os.mkfifo(path)
    (first,) = items()
    assert items() == [first]
    path.unlink()
    path.touch()
    os.truncate(path, 5 << 20)
    (second,) = items()
    assert second != first
