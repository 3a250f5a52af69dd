using System.ServiceModel;
using System.Transactions;

namespace Tests;

/// <summary>WCF programs whose outbox and inbox are set in app.config alone. Each is this test program, started in another role.</summary>
public sealed class OutboxTests : WcfFixture
{
    public const string RoleOption = "--role";

    private const string Outbox = """<add key="Waypost.Outbox" value="Main" />""";
    private const string Inbox = """<add key="Waypost.Inbox" value="Main" />""";

    public void A_proxys_call_in_a_scope_is_sent_if_and_only_if_the_scope_commits()
    {
        var shop = Shop();
        using var host = Host<Till>();
        shop.Kill();
        var client = Start(shop.Data, Install("client", Outbox));
        Equal("both scopes ended", client.StandardOutput.ReadLine());

        shop.Start();
        Expect("committed");
        AwaitCount("till", 0);
        ExpectNoMore();
    }

    public void An_inbox_passes_over_a_call_that_fails_after_its_commit_and_its_sends_go_once()
    {
        var shop = Shop();
        var audit = shop.Create("audit");
        shop.Create("till");
        Client().RingInScope("tea");
        var host = Start(shop.Data, Install("host", Outbox + Inbox));
        AwaitCount("till", 0);
        AwaitCount("audit", 1);
        host.StandardInput.Close();
        var said = host.StandardOutput.ReadToEnd().Split('\n').Where(line => line is "operation" or "attempt");
        Equal(new[] { "operation", "attempt", "attempt" }, said);
        Equal(new[] { 1, 0 }, new[] { audit.GetCount(), new MessageQueue("till;poison").GetCount() });
    }

    /// <summary>Runs until standard input ends.</summary>
    internal static void RunRole(string role)
    {
        using var host = role == "host" ? OpenForwardingHost() : null;
        if (role == "client")
        {
            using (new TransactionScope())
            {
                Client().Ring("rolled back");
            }

            using (var scope = new TransactionScope())
            {
                Client().Ring("committed");
                scope.Complete();
            }

            Console.WriteLine("both scopes ended");
        }

        Console.In.ReadToEnd();
    }

    /// <summary>The first attempt fails between the operation's commit and the settling, as if the host had died there.</summary>
    private static ServiceHost OpenForwardingHost()
    {
        Till.Handle = item =>
        {
            Console.WriteLine("operation");
            Client<ITill>("audit").Ring(item);
        };
        var attempts = 0;
        void AfterCommit()
        {
            Console.WriteLine("attempt");
            _ = ++attempts > 1 ? 0 : throw new InvalidOperationException("too late");
        }

        var host = new ServiceHost(typeof(Till));
        new Extensions { AfterOperation = AfterCommit }.AddTo(host);
        host.Open();
        return host;
    }

    /// <summary>Returns the command that runs a copy of this program, with these appSettings added to its app.config.</summary>
    private string[] Install(string role, string appSettings)
    {
        foreach (var file in Directory.GetFiles(AppContext.BaseDirectory))
        {
            File.Copy(file, Path.Combine(Folder, Path.GetFileName(file)));
        }

        var configuration = $"{Folder}/WcfTests.exe.config";
        File.WriteAllText(configuration, File.ReadAllText(configuration).Replace("<configuration>", $"""
            <configuration>
              <appSettings>{appSettings}</appSettings>
              <connectionStrings>
                <add name="Main" providerName="{Sqlite.Provider}" connectionString="{Sqlite.ConnectionString($"{Folder}/main.db")}" />
              </connectionStrings>
            """));
        return ["mono", "WcfTests.exe", RoleOption, role];
    }
}
