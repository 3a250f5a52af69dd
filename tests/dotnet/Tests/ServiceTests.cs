#if NET
using System.Diagnostics;
using System.Text.RegularExpressions;
#endif

namespace Tests;

public sealed class ServiceTests : Fixture
{
    private static readonly Dish Soup = new("żurek", Heat.VeryHot, [new("bread", Heat.Mild, [], [], null)], new() { ["PLN"] = 9.5 }, 4);
    private static readonly DateTime Noon = new(2030, 1, 31, 12, 0, 0, DateTimeKind.Utc);

    private readonly Kitchen _kitchen = new();

    public async Task Arguments_and_the_trace_reach_the_handler()
    {
        Shop();
        using var host = Host();
#if NET
        using var activity = new Activity("caller").Start();
#endif
        await Client().CookAsync(Soup, Noon);
        Client().Print(new(7));
        Eventually(() => _kitchen.Seen.Count == 2);
        Equal(
            new object[] { new { dish = Soup, Due = Noon, note = (string?)null, Trace = Kitchen.Trace }, new { Number = 7, Secret = (string?)null } },
            _kitchen.Seen);
    }

    public void A_null_stays_null_and_only_a_missing_argument_gets_its_default()
    {
        var shop = Shop();
        using var host = Host();
        Client().Season(null, null);
#if NET
        // .NET Framework cannot see whether a reference is nullable.
        Throws<ArgumentNullException>(() => Client().Season(cook: null!));
        shop.Run("call", "kitchen", "Season", """{"spice": null, "cook": null}""");
#else
        shop.Run("call", "kitchen", "Season", """{"spice": null}""");
#endif
        Eventually(() => _kitchen.Seen.Count == 2);
        Equal(new object?[][] { [null, null, "Ann"], [null, 1, "Ann"] }, _kitchen.Seen);
    }

    public void Calls_keep_their_order_through_an_outage_and_failures()
    {
        var (_, hq) = Pair();
        using var host = Host(hq.Connection);
        hq.Kill();
        var client = Client("net.msmq://hq/private/kitchen");
        for (var number = 0; number < 300; number++)
        {
            client.Count(number, failures: number % 50 == 7 ? 2 : 0);
        }

        hq.Start();
        Eventually(() => _kitchen.Seen.Count == 300);
        Equal(Enumerable.Range(0, 300), _kitchen.Seen);
    }

    public void What_a_handler_sends_commits_only_with_its_success()
    {
        using var told = Shop().Create("told");
        using var host = Host();
        Client().Count(1, failures: 1, tell: "told");
        Client().Count(2, failures: 99, tell: "told");
        Client().Count(3, tell: "missing");
        using var poison = new MessageQueue("kitchen;poison");
        Contains("the stove is out", poison.Receive(Patience).LastError);
        Contains("missing", poison.Receive(Patience).LastError);
        Equal(1, told.GetCount());
    }

    public void Calls_that_cannot_be_read_are_set_aside_and_the_service_goes_on()
    {
        var shop = Shop();
        using var host = Host();
        using var poison = new MessageQueue("kitchen;poison");
        foreach (var (label, body, cause) in new[]
        {
            ("Bake", "{}", "no operation"), ("Count", "[1]", "not a JSON object"), ("Count", "{", "not a JSON object"), ("Count", "{}", "lacks"),
            ("Count", """{"number": "one"}""", "is wrong"), ("Count", """{"number": 1, "NUMBER": 2}""", "twice"),
        })
        {
            shop.Run("send", "kitchen", body, "--label", label);
            Contains(cause, poison.Receive(Patience).LastError);
        }

        shop.Run("send", "kitchen", "\uFEFF{\"Num_ber\": 5, \"unknown\": 1}", "--label", "http://tempuri.org/IKitchen/count");
        Eventually(() => _kitchen.Seen.Contains(5));
    }

    public async Task Closing_gives_back_a_cancelled_call_uncharged()
    {
        Shop();
        using var host = Host();
        await Client().CookAsync(Soup, Noon, "for ever");
        Eventually(() => !_kitchen.Seen.IsEmpty);
        await host.CloseAsync();
        Equal(1, new MessageQueue("kitchen").Receive(TimeSpan.Zero).Attempts);
    }

    public void A_host_whose_queue_is_deleted_stops_and_says_why()
    {
        Shop();
        using var host = Host();
        MessageQueue.Delete("kitchen");
        Fails(MessageQueueErrorCode.QueueNotFound, () => host.Completion.GetAwaiter().GetResult());
        Contains("cannot be queued", Throws<InvalidOperationException>(() => _ = new ChannelFactory<IAnswers>(new Endpoint("kitchen"))).Message);
    }

#if NET
    public void A_fresh_project_installs_the_package_and_calls_through_generated_clients()
    {
        var shop = Shop();
        using var host = Host();
        shop.Run("peer", "alias", "panniebieski", "shop");
        Start(shop.Data, Rust("lock-service"));
        Eventually(() => Regex.Count(shop.Run("queue", "list", "--json"), "has_contract\": ?true") == 2);
        foreach (var queue in new[] { "kitchen", "mojakolejka" })
        {
            File.WriteAllText($"{Folder}/{queue}.cs", shop.Run("contract", "generate", queue, "--lang", "csharp"));
        }

        File.Copy("nuget.config", $"{Folder}/nuget.config");
        File.WriteAllText($"{Folder}/Fresh.csproj", $"""
            <Project Sdk="Microsoft.NET.Sdk">
              <PropertyGroup>
                <OutputType>Exe</OutputType>
                <TargetFramework>net10.0</TargetFramework>
                <TreatWarningsAsErrors>true</TreatWarningsAsErrors>
                <UseSharedCompilation>false</UseSharedCompilation>
                <RestoreSources>{Path.GetFullPath("target/dotnet/feed")}</RestoreSources>
              </PropertyGroup>
              <ItemGroup><PackageReference Include="Waypost.Messaging" Version="*" /></ItemGroup>
            </Project>
            """);
        File.WriteAllText($"{Folder}/Program.cs", """
            using KitchenContract;
            using LockServiceContract;
            using Waypost.ServiceModel;

            var noon = System.DateTimeOffset.Parse("2030-01-31T13:00:00+01:00");
            await new ChannelFactory<ILockService>(new Endpoint("mojakolejka")).CreateChannel().SendLockMessageAsync("generated", noon);
            var bread = new Dish { Name = "bread", Heat = Heat.Mild, Sides = [], Prices = [] };
            var soup = new Dish { Name = "żurek", Heat = Heat.VeryHot, Sides = [bread], Prices = new() { ["PLN"] = 9.5 }, Table = 4 };
            await new ChannelFactory<IKitchen>(new Endpoint("kitchen")).CreateChannel().CookAsync(soup, noon, note: "hot");
            """);
        Run(shop.Data, "", "dotnet", "run");
        Eventually(() => !_kitchen.Seen.IsEmpty && File.ReadAllText($"{Folder}/log.txt").StartsWith("generated\t", StringComparison.Ordinal));
        Equal(new { dish = Soup, Due = Noon, note = "hot", Trace = (string?)null }, _kitchen.Seen.Single());
    }
#endif

    private static IKitchen Client(string address = "kitchen") => new ChannelFactory<IKitchen>(new Endpoint(address)).CreateChannel();

    private ServiceHost Host(NodeConnection? node = null)
    {
        var host = new ServiceHost(_kitchen) { Node = node ?? NodeConnection.Default, Log = _ => { } };
        host.AddServiceEndpoint(typeof(IKitchen), new Endpoint("kitchen") { ReceiveRetryCount = 2, MaxRetryCycles = 0 });
        host.Open();
        return host;
    }
}
