using System.Diagnostics;
using System.Text.RegularExpressions;

namespace Tests;

/// <summary>A temporary folder, and the nodes and programs that a test starts in it.</summary>
public abstract class Fixture : IDisposable
{
    private readonly List<Process> _processes = [];

    public string Folder { get; } = Directory.CreateDirectory(Path.Combine(Path.GetTempPath(), $"waypost-{Guid.NewGuid():N}")).FullName;

    public virtual TimeSpan TimeLimit => TimeSpan.FromMinutes(5);

    public static string Rust(string program) => Path.Combine(Environment.GetEnvironmentVariable("WAYPOST_BIN")!, program);

    public static void Kill(Process process)
    {
#if NET
        process.Kill(entireProcessTree: true);
#else
        try
        {
            process.Kill();
        }
        catch (Exception error) when (error is InvalidOperationException or System.ComponentModel.Win32Exception)
        {
            // It has ended already, or just now.
        }
#endif
        process.WaitForExit();
    }

    public virtual void Dispose()
    {
        _processes.ForEach(Kill);
        Directory.Delete(Folder, recursive: true);
        GC.SuppressFinalize(this);
    }

    public Process Start(string data, params string[] command)
    {
        var start = new ProcessStartInfo(command[0], string.Join(" ", command.Skip(1).Select(Quoted)))
        {
            UseShellExecute = false,
            WorkingDirectory = Folder,
            RedirectStandardInput = true,
            RedirectStandardOutput = true,
            RedirectStandardError = true,
            Environment = { ["WAYPOST_DATA"] = data, ["NUGET_PACKAGES"] = Path.Combine(Folder, "packages") },
        };
        _processes.Add(Process.Start(start)!);
        return _processes.Last();
    }

    public string Run(string data, string input, params string[] command)
    {
        var process = Start(data, command);
        process.StandardInput.Write(input);
        process.StandardInput.Close();
        var (errors, output) = (process.StandardError.ReadToEndAsync(), process.StandardOutput.ReadToEnd());
        process.WaitForExit();
        True(process.ExitCode == 0, $"{string.Join(" ", command)}: {output}{errors.Result}");
        return output;
    }

    /// <summary>A running node, which becomes the default one.</summary>
    protected Node Shop()
    {
        var shop = new Node(this, "shop").Start("--name", "shop");
        NodeConnection.Default = shop.Connection;
        return shop;
    }

    /// <summary>The empty queue <c>orders</c> on a running node.</summary>
    protected MessageQueue Orders()
    {
        Shop();
        var queue = MessageQueue.Create(@".\private$\orders", transactional: true);
        queue.Formatter = new XmlMessageFormatter([typeof(string), typeof(int)]);
        return queue;
    }

    protected (Node Shop, Node Other) Pair(string name = "hq")
    {
        var shop = Shop();
        shop.Run("invite", name, "--via", shop.Address, "--out", "invitation");
        var other = new Node(this, name).Start("--invite", "invitation");
        shop.Run("peer", "set", name, other.Address);
        return (shop, other);
    }

    /// <summary>.NET Framework takes no list of arguments. Mono splits them as a shell does, and .NET as Windows does.</summary>
    private static string Quoted(string argument) =>
#if NET
        $"\"{Regex.Replace(argument, "(\\\\*)\"", "$1$1\\\"")}\"";
#else
        $"'{argument.Replace("'", "'\\''")}'";
#endif
}

public sealed class Node(Fixture fixture, string name)
{
    private Process? _process;

    public string Data => Path.Combine(fixture.Folder, name);

    public string Address { get; private set; } = "127.0.0.1:0";

    public Uri Url { get; private set; } = null!;

    public NodeConnection Connection { get; } = NodeConnection.OfFolder(Path.Combine(fixture.Folder, name));

    public Node Start(params string[] arguments)
    {
        _process = fixture.Start(Data, [Fixture.Rust("waypost"), "serve", "--log", "error", "--listen", Address, "--http", "127.0.0.1:0", .. arguments]);
        var ready = _process.StandardOutput.ReadLine() ?? throw new IOException(_process.StandardError.ReadToEnd());
        Address = Regex.Match(ready, @"listens on ([\d.:]+)").Groups[1].Value;
        Url = new(Regex.Match(ready, @"http://[\d.:]+").Value);
        return this;
    }

    public void Kill()
    {
        _process!.Kill();
        _process.WaitForExit();
    }

    /// <summary>Restarts it so that it forgets idempotency keys at once, as it does during a long stop of a relay.</summary>
    public void ForgetKeys() => RestartWith("key_window = \"1ms\"");

    public void RestartWith(string settings)
    {
        Kill();
        File.WriteAllText($"{Data}/waypost.toml", settings);
        Start();
    }

    public string Run(params string[] arguments) => fixture.Run(Data, "", [Fixture.Rust("waypost"), .. arguments]);

    public MessageQueue Create(string queue) => MessageQueue.CreateAsync(queue, Connection).Result;
}
