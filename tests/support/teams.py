"""Set-up that the tests of users, grants and rules share."""


def project_for(sayso, folder=None, **team):
    project = sayso.api("POST", "/projects", {"path": str(folder or sayso.folder)})["id"]
    set_team(sayso, project, **team)
    return project


def set_team(sayso, project, **team):
    sayso.api("PUT", f"/projects/{project}/members", team)


def chat_in(user, project, **settings):
    return user.api("POST", "/conversations", {"project_id": project, "settings": settings})["id"]


def refusal(user, method, path, body=None):
    response = user.request(method, f"/api{path}", body)
    return response.status_code, response.json().get("code")
