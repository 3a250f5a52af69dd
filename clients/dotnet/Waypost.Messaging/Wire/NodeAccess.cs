using System.Runtime.InteropServices;
using System.Text.Json;

namespace Waypost.Messaging.Wire;

/// <summary>A node's address and a token, as <c>http.json</c> in its data folder holds them.</summary>
internal sealed class NodeAccess
{
    public string Url { get; set; } = "";

    public string Token { get; set; } = "";

    public static NodeAccess Checked(Uri url, string token)
    {
        if (url.Scheme != Uri.UriSchemeHttps && !(url.Scheme == Uri.UriSchemeHttp && url.IsLoopback))
        {
            throw new ArgumentException($"{url} would send the token over the network in the clear; use https", nameof(url));
        }

        return new() { Url = url.AbsoluteUri.TrimEnd('/'), Token = token.Trim() };
    }

    public static NodeAccess OfEnvironment() => (Variable("WAYPOST_URL"), Variable("WAYPOST_TOKEN")) switch
    {
        ({ } url, { } token) => Checked(new Uri(url.Trim()), token),
        (null, null) => OfFolder(Variable("WAYPOST_DATA") ?? UsualFolder()),
        _ => throw new InvalidOperationException("set both WAYPOST_URL and WAYPOST_TOKEN, or neither"),
    };

    public static NodeAccess OfFolder(string data)
    {
        var path = Path.Combine(data, "http.json");
        try
        {
            return WireJson.Read<NodeAccess>(File.ReadAllBytes(path));
        }
        catch (UnauthorizedAccessException cause)
        {
            throw new MessageQueueException(
                MessageQueueErrorCode.AccessDenied,
                $"this user may not read {path}; join the node's group, or set WAYPOST_URL and WAYPOST_TOKEN",
                cause);
        }
        catch (Exception cause) when (cause is IOException or JsonException)
        {
            throw MessageQueueException.Away(
                $"no node with HTTP runs on {data}; start one with `waypost serve`, or set WAYPOST_DATA", cause);
        }
    }

    /// <summary>The user's own node, else the system-wide one, as the command line chooses.</summary>
    private static string UsualFolder()
    {
        static string In(Environment.SpecialFolder folder, string name) =>
            Path.Combine(Environment.GetFolderPath(folder, Environment.SpecialFolderOption.DoNotVerify), name);
        var isWindows = RuntimeInformation.IsOSPlatform(OSPlatform.Windows);
        var name = isWindows || RuntimeInformation.IsOSPlatform(OSPlatform.OSX) ? "Waypost" : "waypost";
        var own = In(Environment.SpecialFolder.LocalApplicationData, name);
        var system = isWindows ? In(Environment.SpecialFolder.CommonApplicationData, name) : "/var/lib/waypost";
        return Directory.Exists(own) || !Directory.Exists(system) ? own : system;
    }

    private static string? Variable(string name) =>
        Environment.GetEnvironmentVariable(name) is { Length: > 0 } value ? value : null;
}
